package repo

import (
	"context"
	"fmt"
	"io"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/repo/internal/iso9660"
	"kkbundle.dev/kkbundle/repo/internal/pgp"
	"kkbundle.dev/kkbundle/repo/internal/rpm"
)

// Repository is a resolved set of packages. As JSON it is all that is needed to write the same ISO again, and has no credential.
type Repository struct {
	// Request is the [RequestID] of what was resolved.
	Request  string      `json:"request"`
	Family   Family      `json:"family"`
	Label    string      `json:"label"`
	Packages []Package   `json:"packages"`
	Index    []IndexFile `json:"index"`
	// Signers are the keys that packages must be signed with, where their index was not.
	Signers []Signer `json:"signers,omitempty"`
	// Local identifies the relations of the local packages that it was resolved for, but not their content.
	Local string `json:"local,omitempty"`
	// Notes are warnings for the user.
	Notes []string `json:"notes,omitempty"`

	authorizedURLs map[string]string // the repositories' URLs, by their form without credentials
}

// Package is a package file to be downloaded.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Arch    string `json:"arch"`
	// Path is its place in the ISO.
	Path string `json:"path"`
	// URL has no credentials; see [Repository.DownloadURL].
	URL  string `json:"url"`
	Size int64  `json:"size"`
	// Digest is like "sha256:<hex>".
	Digest string `json:"digest"`
	// Signer, unless it is zero, counts from one into the Repository's Signers.
	Signer int `json:"signer,omitempty"`
}

// SHA256 returns the hash in hex, or "" if the archive uses another.
func (p Package) SHA256() string { return sha256Of(p.Digest) }

// IndexFile is a file of the ISO's index.
type IndexFile struct {
	Path string `json:"path"`
	Data []byte `json:"data"`
}

// Signer is OpenPGP keys and, unless it is empty, the list of those among them that count.
type Signer struct {
	Keys         []byte   `json:"keys"`
	Fingerprints []string `json:"fingerprints,omitempty"`
}

// Authorize gives a Repository that was read from JSON the credentials in the entry's URLs.
func (r *Repository) Authorize(os manifest.OperatingSystem) {
	r.authorizedURLs = map[string]string{}
	for _, source := range os.Repositories {
		address := joinURL(expandURL(source.URL, os), "")
		if plain := withoutCredentials(address); plain != address {
			r.authorizedURLs[plain] = address
		}
	}
}

// DownloadURL returns a package's URL, with its repository's credentials.
func (r *Repository) DownloadURL(p Package) string {
	longest := ""
	for plain := range r.authorizedURLs {
		if strings.HasPrefix(p.URL, plain) && len(plain) > len(longest) {
			longest = plain
		}
	}
	return r.authorizedURLs[longest] + p.URL[len(longest):]
}

// List returns the packages, sorted by name.
func (r *Repository) List() []artifact.Package {
	var list []artifact.Package
	for _, p := range r.Packages {
		list = append(list, listed(r.Family, p.Name, p.Version, p.Arch, p.Digest))
	}
	return list
}

func (r *Repository) layout() (*iso9660.Layout, error) {
	var files []iso9660.File
	for _, p := range r.Packages {
		files = append(files, iso9660.File{Path: p.Path, Size: p.Size})
	}
	for _, f := range r.Index {
		files = append(files, iso9660.File{Path: f.Path, Size: int64(len(f.Data))})
	}
	return iso9660.NewLayout(r.Label, files)
}

// ISOSize returns the number of bytes that WriteISO writes.
func (r *Repository) ISOSize() (int64, error) {
	layout, err := r.layout()
	if err != nil {
		return 0, err
	}
	return layout.Size(), nil
}

// WriteISO downloads the packages one by one and writes the ISO, whose bytes depend on the Repository alone.
// A package is written only after it was checked, for which it lies in a temporary file.
func (r *Repository) WriteISO(ctx context.Context, d Downloader, w io.Writer) error {
	layout, err := r.layout()
	if err != nil {
		return err
	}
	spool, err := newSpool("")
	if err != nil {
		return err
	}
	defer spool.remove()
	content := map[string]func(io.Writer) error{}
	for _, f := range r.Index {
		content[f.Path] = func(w io.Writer) error {
			_, err := w.Write(f.Data)
			return err
		}
	}
	for _, p := range r.Packages {
		content[p.Path] = func(w io.Writer) error {
			if err := r.copyPackage(ctx, d, spool, p, w); err != nil {
				return fmt.Errorf("package %s %s: %w", p.Name, p.Version, err)
			}
			return nil
		}
	}
	return layout.Write(w, func(path string, w io.Writer) error { return content[path](w) })
}

func (r *Repository) copyPackage(ctx context.Context, d Downloader, spool spool, p Package, w io.Writer) error {
	file, err := spool.fetch(ctx, d, r.DownloadURL(p), p.Digest, p.Size)
	if err != nil {
		return err
	}
	if p.Signer < 0 || p.Signer > len(r.Signers) {
		return fmt.Errorf("its signer %d is not listed", p.Signer)
	}
	if p.Signer > 0 {
		keys, err := pgp.ReadKeyring(r.Signers[p.Signer-1].Keys, r.Signers[p.Signer-1].Fingerprints)
		if err == nil {
			err = rpm.VerifyFile(io.NewSectionReader(file, 0, file.Size()), keys.VerifyOld)
		}
		if err != nil {
			return fmt.Errorf("its repository's index is not signed, so the package must be, but %w", err)
		}
	}
	_, err = io.Copy(w, file)
	return err
}
