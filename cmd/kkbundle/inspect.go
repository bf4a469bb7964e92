package main

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/repo"
)

func newInspectCommand() *cobra.Command {
	var asJSON, asSBOM bool
	var bundle *bundleFlags
	cmd := &cobra.Command{
		Use:   "inspect",
		Short: "List what a bundle holds",
		Long: `List a bundle's files and images, and the notes left by its build.

Only the index at the end of the file is read, so this is quick at any size
and says nothing about damage: that is what verify is for.`,
		Example: `  kkbundle inspect -a bundle.tar.gz
  kkbundle inspect --json | jq -r '.images[].reference'
  kkbundle inspect --sbom > bundle.cdx.json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := bundle.open(cmd)
			if err != nil {
				return err
			}
			defer b.Close()
			switch {
			case asSBOM:
				return withPackages(cmd, b).WriteSBOM(cmd.OutOrStdout(), b.ID())
			case asJSON:
				return writeIndented(cmd.OutOrStdout(), inspection{b.Index(), b.ID(), b.Kind(), b.Size(), b.Parts(), b.Signature().KeyID, b.Signature().Verified})
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), describeBundle(b))
			return err
		},
	}
	bundle = addBundleFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the index as JSON")
	cmd.Flags().BoolVar(&asSBOM, "sbom", false, "print a CycloneDX list of the files, images and OS packages")
	cmd.MarkFlagsMutuallyExclusive("json", "sbom")
	return cmd
}

// inspection is the output of inspect --json.
type inspection struct {
	*artifact.Index
	ID    string        `json:"id"`
	Kind  artifact.Kind `json:"kind"`
	Size  int64         `json:"size"`
	Parts int           `json:"parts,omitempty"`
	// KeyID is only a claim unless SignatureVerified is set.
	KeyID             string `json:"keyID,omitempty"`
	SignatureVerified bool   `json:"signatureVerified"`
}

// withPackages returns the index, having read the package list of each ISO for which it has none.
func withPackages(cmd *cobra.Command, b *artifact.Bundle) *artifact.Index {
	index := *b.Index()
	index.Files = slices.Clone(index.Files)
	for i, f := range index.Files {
		if f.Component != artifact.Repository || len(f.Packages) > 0 {
			continue
		}
		iso, err := repo.OpenBundled(b, f)
		if err == nil {
			index.Files[i].Packages, err = iso.Packages()
		}
		if err != nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: the packages of %s are not listed: %v\n", f.Path, err)
		}
	}
	return &index
}

func describeBundle(b *artifact.Bundle) string {
	index := b.Index()
	sections := []string{formatRows(bundleFacts(b))}
	if len(index.Files) > 0 {
		rows := [][]string{{"FILE", "VERSION", "ARCH", "SIZE", ""}}
		for _, f := range index.Files {
			rows = append(rows, fileRow(b, f))
		}
		sections = append(sections, formatRows(rows))
	}
	if len(index.Images) > 0 {
		rows := [][]string{{"IMAGE", "PLATFORMS", "DIGEST"}}
		for _, image := range index.Images {
			rows = append(rows, []string{image.Reference, shortPlatforms(image.Platforms), shortHash(image.Digest)})
		}
		sections = append(sections, formatRows(rows))
	}
	if len(index.Notes) > 0 {
		var notes strings.Builder
		for _, note := range index.Notes {
			fmt.Fprintln(&notes, describeNote(note))
		}
		sections = append(sections, notes.String())
	}
	return strings.Join(sections, "\n")
}

func bundleFacts(b *artifact.Bundle) [][]string {
	index := b.Index()
	form := string(b.Kind())
	size := progress.Size(b.Size())
	if index.FormatVersion > 0 {
		form += fmt.Sprintf(" of format %d, made by %s", index.FormatVersion, index.Generator)
	}
	if b.Parts() > 0 {
		size += " in " + progress.Count(b.Parts(), "part")
	}
	rows := [][]string{{"kind:", form}, {"id:", shortHash(b.ID())}, {"size:", size}, {"holds:", index.Contents()}}
	if index.Base != nil {
		rows = append(rows, []string{"delta of:", index.Base.String()})
	}
	switch s := b.Signature(); {
	case s.Verified:
		return append(rows, []string{"signed:", "by key " + s.KeyID})
	case s.KeyID != "":
		return append(rows, []string{"signed:", "claims key " + s.KeyID + "; check that with --pubkey"})
	}
	return append(rows, []string{"signed:", "no"})
}

func fileRow(b *artifact.Bundle, f artifact.File) []string {
	name := strings.TrimSpace(string(f.Component) + " " + f.Name)
	version := f.Version
	if f.OS != nil {
		name += " " + f.OS.ID
		version = f.OS.Version
	} else if f.Component == artifact.Other {
		name = f.Path
	}
	var remarks []string
	if _, fileName, ok := strings.Cut(path.Base(f.Path), "-"); ok && f.Component == artifact.YAML {
		remarks = append(remarks, fileName)
	}
	if len(f.Packages) > 0 {
		remarks = append(remarks, progress.Count(len(f.Packages), "package"))
	}
	if !b.Has(f.Path) {
		remarks = append(remarks, "in the base")
	}
	return []string{name, cmp.Or(version, "-"), cmp.Or(f.Arch, "-"), progress.Size(f.Size), strings.Join(remarks, ", ")}
}

func describeNote(note artifact.Note) string {
	if note.Subject != "" {
		note.Text = note.Subject + ": " + note.Text
	}
	return printable(string(note.Kind) + ": " + note.Text)
}

func shortHash(digest string) string {
	return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:"))
}

func shortPlatforms(platforms []string) string {
	return cmp.Or(strings.ReplaceAll(strings.Join(platforms, ","), "linux/", ""), "-")
}
