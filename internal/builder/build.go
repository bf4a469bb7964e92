// Package builder turns a Manifest, and optionally a Cluster, into a bundle.
//
// It works in two halves. Resolving finds out what every file and image is, and collects all that is wrong,
// with small requests only. Packing then streams each of them to its place in the bundle, and into the cache.
package builder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/fetch"
	"kkbundle.dev/kkbundle/internal/needs"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/registry"
)

// Options says what to build, and how.
type Options struct {
	Manifest *manifest.Manifest
	// Cluster, if set, has its addons packed, and must be covered by the result.
	Cluster *manifest.Cluster
	Output  string
	// DryRun stops after resolving.
	DryRun bool

	Mirrors fetch.Mirrors
	Zone    fetch.Zone
	// CacheDir is empty for no cache.
	CacheDir string
	// Reuse names earlier bundles or KubeKey artifacts to take content from; WorkDir is where they may be spooled.
	Reuse   []string
	WorkDir string
	// Lock names the lock file. UpdateLock ignores what it says.
	Lock       string
	UpdateLock bool

	// Installers are builds of kkbundle to embed. Executable and the files beside it come after them.
	Installers []string
	Executable string

	AllowMissingPlatforms, WithSignatures, LocalStorage bool

	Writer artifact.WriterOptions
	// BasePath is where Writer.Base was read from, so that the delta does not replace it.
	BasePath string
	Patience fetch.Patience
	Progress *progress.Reporter
}

// builder is the state of one build.
type builder struct {
	Options

	client *fetch.Client
	puller *registry.Puller
	cache  *fetch.Cache
	// store is for what comes over the network, and direct for what is on this machine already.
	store, direct *fetch.Store
	lock          *lockFile
	reusable      []*artifact.Bundle
	scratch       func() (string, error)
	cleanups      []func()

	additions *needs.Additions
	// slots bounds the resolving that is under way.
	slots chan struct{}

	mu       sync.Mutex
	files    []*item
	images   map[string]*registry.Resolved // by reference; nil while it is being resolved
	notes    []artifact.Note
	problems []problem
	packages map[string][]artifact.Package // by the path of their repository
}

// Build makes the bundle. It appears under its name only when it is whole.
func Build(ctx context.Context, opts Options) (*Report, error) {
	b := &builder{Options: opts, images: map[string]*registry.Resolved{}, packages: map[string][]artifact.Package{}, slots: make(chan struct{}, fetch.MaxConnsPerHost)}
	defer b.close()
	if err := b.open(ctx); err != nil {
		return nil, err
	}
	if err := b.resolve(ctx); err != nil {
		return nil, err
	}
	if err := b.checkCluster(); err != nil {
		return nil, err
	}
	if b.DryRun {
		return b.report(), nil
	}
	if err := b.checkSpace(); err != nil {
		return nil, err
	}
	result, err := b.pack(ctx)
	if err != nil {
		return nil, err
	}
	report := b.report()
	report.Result = result
	return report, b.saveLock()
}

func (b *builder) open(ctx context.Context) (err error) {
	if err := b.checkPaths(); err != nil {
		return fault.Invalid.Wrap(err)
	}
	if b.lock, err = loadLock(b.Lock, b.UpdateLock); err != nil {
		return err
	}
	b.Patience.Log = b.Progress.Printf
	if b.CacheDir != "" {
		if b.cache, err = fetch.OpenCache(ctx, b.CacheDir); err != nil {
			return err
		}
		b.later(b.cache.Close)
	}
	b.client = fetch.NewClient(b.Mirrors, b.Patience)
	b.later(b.client.Close)
	b.store = fetch.NewStore(b.cache, b.Patience, b.Progress)
	b.direct = fetch.NewStore(nil, fetch.Patience{Attempts: 1}, b.Progress)
	b.scratch = sync.OnceValues(b.makeScratch)
	if b.puller, err = registry.NewPuller(b.pullOptions()); err != nil {
		return err
	}
	b.later(b.puller.Close)
	return b.openReusable()
}

// checkPaths finds now what would otherwise fail after all the downloads.
func (b *builder) checkPaths() error {
	if b.DryRun {
		return nil
	}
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
		if input != "" && (filepath.Clean(input) == filepath.Clean(b.Output) || sameFile(input, b.Output)) {
			return fmt.Errorf("the bundle would overwrite %s; choose another -o", input)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errors.Join(errX, errY) == nil && os.SameFile(x, y)
}

// makeScratch avoids the system's temporary folder where it can: that is often small, or mounted noexec.
func (b *builder) makeScratch() (string, error) {
	parent := filepath.Dir(b.Output)
	if b.cache != nil {
		parent = b.cache.ScratchDir()
	}
	dir, err := os.MkdirTemp(parent, ".kkbundle-")
	if err != nil {
		return "", err
	}
	b.later(func() { _ = os.RemoveAll(dir) })
	return filepath.Abs(dir)
}

func (b *builder) later(cleanup func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cleanups = append(b.cleanups, cleanup)
}

func (b *builder) close() {
	for i := len(b.cleanups) - 1; i >= 0; i-- {
		b.cleanups[i]()
	}
}

// note records a remark in the bundle. Its text must not depend on the machine, the mirrors or the cache.
func (b *builder) note(kind artifact.NoteKind, subject, format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.notes = append(b.notes, artifact.Note{Kind: kind, Subject: subject, Text: fmt.Sprintf(format, args...)})
}
