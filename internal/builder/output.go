package builder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/diskspace"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/output"
)

// claimOutput finds now what would otherwise fail after all the downloads, keeps other builds of the
// same file waiting, and removes what a killed one left behind.
func (b *builder) claimOutput(ctx context.Context) error {
	if err := b.checkOutputs(); err != nil {
		return err
	}
	dir := filepath.Dir(b.Output)
	name := filepath.Base(b.Output)
	release, err := fetch.Exclude(ctx, filepath.Join(dir, "."+name+".lock"), func() {
		b.Progress.Printf("waiting for another build of %s to end", b.Output)
	})
	if errors.Is(err, fetch.ErrNoLocks) {
		return nil // Some network file systems. Leftovers then cannot be told from a running build's files.
	} else if err != nil {
		return fmt.Errorf("cannot write %s: %w", b.Output, err)
	}
	b.later(release)
	leftover := regexp.MustCompile(`^\.` + regexp.QuoteMeta(name) + `\.(\d{3,}\.|sha256\.)?\d+\.partial$`)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if leftover.MatchString(entry.Name()) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
	return b.checkOutputs() // The build that this one waited for may have written them.
}

var lockKind = output.Kind{Name: "a lock file", Matches: func(start []byte) bool { return bytes.Contains(start, []byte(`"lockVersion"`)) }}

func (b *builder) target() artifact.Target { return artifact.Target{Path: b.Output, Options: b.Writer} }

// checkOutputs refuses to replace a file of another kind, which covers most inputs, and those that are bundles.
func (b *builder) checkOutputs() error {
	inputs := append([]string{b.Lock, b.BasePath}, b.Reuse...)
	if b.Manifest != nil {
		inputs = append(inputs, b.Manifest.Path())
		for _, archive := range b.Manifest.Spec.ImageArchives {
			inputs = append(inputs, b.Manifest.Resolve(archive.LocalPath))
		}
	}
	for _, input := range inputs {
		if err := b.checkNotReplaced(input); err != nil {
			return err
		}
	}
	if err := b.target().Check(); err != nil {
		return fmt.Errorf("%w; choose another -o", err)
	}
	if b.Lock == "" {
		return nil
	}
	if _, err := os.Stat(b.Lock); err == nil && !b.UpdateLock { // loadLock judges it, and it may be a read-only link.
		return nil
	}
	if err := lockKind.Check(b.Lock); err != nil {
		return fmt.Errorf("%w; choose another --lock", err)
	}
	return nil
}

func (b *builder) checkNotReplaced(input string) error {
	if !b.DryRun && b.target().Replaces(input) {
		return fault.Invalid.Errorf("the bundle would overwrite %s; choose another -o", input)
	}
	return nil
}

// makeScratch avoids the system's temporary directory where it can: that is often small, or mounted noexec.
func (b *builder) makeScratch() (string, error) {
	parent := ""
	prefix := "." + filepath.Base(b.Output) + "."
	if b.cache != nil {
		parent = b.cache.ScratchDir()
		prefix = fetch.ScratchPrefix
	} else if !b.DryRun {
		parent = filepath.Dir(b.Output)
	}
	dir, err := os.MkdirTemp(parent, prefix+"*.partial")
	if err != nil {
		return "", err
	}
	b.later(func() { _ = os.RemoveAll(dir) })
	return filepath.Abs(dir)
}

// spareSpace covers the index and the framing.
const spareSpace = 1 << 20

func (b *builder) checkSpace(totals Totals) error {
	dir := filepath.Dir(b.Output)
	if err := diskspace.Require(dir, totals.Packed+spareSpace); err != nil {
		return fmt.Errorf("not enough space for the bundle: %w; make room, or choose another -o", err)
	}
	if b.cache == nil || totals.Download == 0 {
		return nil
	}
	what := "the cache"
	if diskspace.Shared(b.CacheDir, dir) {
		what = "both the cache and the bundle"
		totals.Download += totals.Packed
	}
	if err := diskspace.Require(b.CacheDir, totals.Download+spareSpace); err != nil {
		return fmt.Errorf("not enough space for %s: %w; use --no-cache or another --cache-dir, or run kkbundle cache prune", what, err)
	}
	return nil
}
