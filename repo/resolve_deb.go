package repo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
	"kkbundle.dev/kkbundle/repo/internal/deb"
	"kkbundle.dev/kkbundle/repo/internal/pgp"
)

// maxUncheckedIndex limits an index that comes with no Release file, which is read into memory.
const maxUncheckedIndex = 32 << 20

type debReader struct{ *resolver }

func (debReader) close() {}

func (d debReader) lookup(name string) ([]*catalog.Package, error) { return d.store.Lookup(name) }

func (debReader) fileName(p *catalog.Package) string {
	return p.Name + "_" + p.Version + "_" + p.Arch + ".deb"
}

func (debReader) index(packages []*catalog.Package) (map[string][]byte, error) {
	return debIndex(packages), nil
}

func debIndex(packages []*catalog.Package) map[string][]byte {
	return map[string][]byte{"Packages.gz": catalog.Gzip(deb.Index(packages))}
}

func (s *source) flat() bool { return strings.HasSuffix(s.Suite, "/") }

// suiteURL returns the URL of a file beside or below the Release file.
func (s *source) suiteURL(name string) string {
	if s.flat() {
		return joinURL(s.url, path.Join(".", s.Suite, name))
	}
	return joinURL(s.url, path.Join("dists", s.Suite, name))
}

func (d debReader) load(ctx context.Context, n int) error {
	s := d.sources[n]
	var text []byte
	err := s.locate(func() (err error) {
		text, err = d.releaseText(ctx, s)
		return err
	})
	if _, absent := errors.AsType[absentIndex](err); absent && s.key == nil && s.flat() {
		return d.loadUnchecked(ctx, n)
	} else if err != nil {
		return err
	}
	release, err := deb.ParseRelease(text)
	if err != nil {
		return fmt.Errorf("its Release file: %w", err)
	}
	if err := d.checkRelease(s, release); err != nil {
		return err
	}
	if s.flat() {
		return d.loadDir(ctx, n, release, "")
	}
	for _, component := range s.Components {
		if err := d.loadDir(ctx, n, release, component+"/binary-"+d.system.DebArch()); err != nil {
			return err
		}
		if all := component + "/binary-all"; release.SeparateAll && len(listedIndexes(release, all)) > 0 {
			if err := d.loadDir(ctx, n, release, all); err != nil {
				return err
			}
		}
	}
	return nil
}

// releaseText returns the suite's Release file, with its signature checked.
func (d debReader) releaseText(ctx context.Context, s *source) ([]byte, error) {
	fetch := func(name string) ([]byte, error) {
		return fetchSmall(ctx, d.Downloader, s.suiteURL(name), deb.MaxRelease)
	}
	text, err := fetch("InRelease")
	if err == nil {
		if text, err = pgp.SplitClearsigned(text, s.keyring); err != nil {
			return nil, fmt.Errorf("its InRelease file: %w", err)
		}
		return text, nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if text, err = fetch("Release"); err != nil || s.keyring == nil {
		return text, err
	}
	signature, err := fetch("Release.gpg")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("its Release file is not signed; to use it unchecked, give trusted: true and no key")
	} else if err != nil {
		return nil, err
	}
	if err := s.keyring.Verify(bytes.NewReader(text), signature); err != nil {
		return nil, fmt.Errorf("its Release file: %w", err)
	}
	return text, nil
}

func (d debReader) checkRelease(s *source, r deb.Release) error {
	// One key signs all of a distribution's suites, so a signature alone would let a mirror pass off one as another.
	suite, _, _ := strings.Cut(s.Suite, "/")
	if !s.flat() && suite != r.Suite && suite != r.Codename && s.Suite != r.Suite && s.Suite != r.Codename && r.Suite+r.Codename != "" {
		if s.builtIn {
			return fmt.Errorf("its Release file is that of %s (%s)", r.Codename, r.Suite)
		}
		d.note("the Release file of repository %s is that of %s (%s)", s.name, r.Codename, r.Suite)
	}
	// Not an error: mirrors that are frozen on purpose are common where bundles are built.
	if !r.ValidUntil.IsZero() && time.Now().After(r.ValidUntil) {
		d.note("the index of repository %s expired on %s, so it may lack security updates", s.name, r.ValidUntil.UTC().Format(time.DateOnly))
	}
	if major := d.system.Major(); s.builtIn && strings.EqualFold(d.system.ID, "debian") && d.system.Version != major &&
		strings.HasPrefix(r.Version, major+".") && r.Version != d.system.Version {
		d.note("Debian's archive has only its newest point release, %s; for exactly %s, give a snapshot of the archive under repositories", r.Version, d.system.Version)
	}
	return nil
}

func listedIndexes(release deb.Release, directory string) []string {
	var names []string
	for _, name := range deb.IndexNames {
		if _, ok := release.Files[path.Join(directory, name)]; ok {
			names = append(names, path.Join(directory, name))
		}
	}
	return names
}

// loadDir reads the Packages file in one directory of a suite. A Release file may list forms that the mirror does not have.
func (d debReader) loadDir(ctx context.Context, n int, release deb.Release, directory string) error {
	s := d.sources[n]
	err := fmt.Errorf("its Release file lists no %s (its architectures: %s); check components and arch",
		path.Join(directory, "Packages"), strings.Join(release.Architectures, " "))
	for _, name := range listedIndexes(release, directory) {
		file := release.Files[name]
		places := []string{name}
		if sum := sha256Of(file.Digest); release.ByHash && sum != "" {
			places = slices.Insert(places, 0, path.Join(directory, "by-hash/SHA256", sum))
		}
		for _, place := range places {
			var content io.Reader
			if content, err = d.spool.fetch(ctx, d.Downloader, s.suiteURL(place), file.Digest, file.Size); err == nil {
				return d.add(n, name, content)
			}
		}
		// Any failure by hash, which not every mirror serves, has been followed by a try under the plain name.
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

// loadUnchecked reads a flat repository that has no Release file, as dpkg-scanpackages leaves it.
func (d debReader) loadUnchecked(ctx context.Context, n int) (err error) {
	for _, name := range deb.IndexNames {
		var data []byte
		if data, err = fetchSmall(ctx, d.Downloader, d.sources[n].suiteURL(name), maxUncheckedIndex); err == nil {
			return d.add(n, name, bytes.NewReader(data))
		} else if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

func (d debReader) add(n int, name string, content io.Reader) error {
	own := d.system.DebArch()
	err := eachRecord(Deb, name, content, func(stanza []byte) error {
		if arch := deb.Field(stanza, "Architecture"); arch != own && arch != "all" {
			return nil
		}
		return d.store.Add(n, stanza, deb.Names(stanza))
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
