package builder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/fetch"
)

// claimOutput finds now what would otherwise fail after all the downloads, keeps other builds of the
// same file waiting, and removes what a killed one left behind.
func (b *builder) claimOutput(ctx context.Context) error {
	if err := b.checkPaths(); err != nil {
		return fault.Invalid.Wrap(err)
	}
	dir, name := filepath.Dir(b.Output), filepath.Base(b.Output)
	release, err := fetch.Exclude(ctx, filepath.Join(dir, "."+name+".lock"))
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
	return nil
}

func (b *builder) checkPaths() error {
	for _, path := range []string{b.Output, b.Lock} {
		if path == "" {
			continue
		}
		if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
			return fmt.Errorf("cannot write %s: there is no folder %s", path, filepath.Dir(path))
		}
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("cannot write %s: it exists and is not an ordinary file", path)
		}
	}
	inputs := []string{b.Manifest.Path(), b.Lock, b.BasePath}
	if b.Cluster != nil {
		inputs = append(inputs, b.Cluster.Path())
	}
	for _, input := range inputs {
		if input != "" && replaces(b.Output, input) {
			return fmt.Errorf("the bundle would overwrite %s; choose another -o", input)
		}
	}
	return nil
}

// replaces reports whether writing output would replace input. Either may be a split bundle,
// which is named by its stem or by any of its parts.
func replaces(output, input string) bool {
	if filepath.Clean(input) == filepath.Clean(output) || sameFile(input, output) || sameFile(input+".001", output+".001") {
		return true
	}
	return partNumber.MatchString(input) && sameFile(input, output+filepath.Ext(input))
}

var partNumber = regexp.MustCompile(`\.\d{3}$`)

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errors.Join(errX, errY) == nil && os.SameFile(x, y)
}

// makeScratch avoids the system's temporary folder where it can: that is often small, or mounted noexec.
func (b *builder) makeScratch() (string, error) {
	var parent string
	if b.cache != nil {
		parent = b.cache.ScratchDir()
	} else if !b.DryRun {
		parent = filepath.Dir(b.Output)
	}
	dir, err := os.MkdirTemp(parent, "."+filepath.Base(b.Output)+".*.partial")
	if err != nil {
		return "", err
	}
	b.later(func() { _ = os.RemoveAll(dir) })
	return filepath.Abs(dir)
}
