package builder

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/builder/imagearchive"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/registry"
)

// archivePin is the name under which the lock keeps the download of an archive.
const archivePin = "imageArchive"

// readArchives reads the Manifest's imageArchives, and from then on treats their images as listed under images.
// It comes before all else, since only the archives can say which images need no registry.
func (b *builder) readArchives(ctx context.Context) error {
	b.archives = imagearchive.New(b.scratch)
	// One at a time: a decompressor may take much memory, and the compressor takes all cores.
	for _, archive := range b.Manifest.Spec.ImageArchives {
		label := cmp.Or(archive.LocalPath, fetch.Public(archive.URL))
		if err := b.readArchive(ctx, archive, label); err != nil {
			b.fail(label, err)
		}
		runtime.GC() // Or the heap may grow to twice a decompressor's window before that is collected.
	}
	b.later(b.archives.Close) // This runs before the scratch directory is removed, which Windows needs.
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if len(b.problems) > 0 {
		return problemTable(b.problems)
	}
	m := *b.Manifest
	unlisted := slices.DeleteFunc(b.archives.References(), func(reference string) bool { return slices.Contains(m.Spec.Images, reference) })
	m.Spec.Images = slices.Concat(m.Spec.Images, unlisted)
	b.Manifest = &m
	return nil
}

func (b *builder) readArchive(ctx context.Context, archive manifest.ImageArchive, label string) (err error) {
	path := b.Manifest.Resolve(archive.LocalPath)
	if archive.LocalPath == "" {
		path, err = b.downloadArchive(ctx, archive)
	} else if archive.SHA256 != "" {
		err = b.checkArchiveSum(ctx, path, archive.SHA256)
	}
	if err != nil {
		return err
	}
	size := int64(fetch.UnknownSize)
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		size = info.Size()
	}
	task := b.Progress.Start("reading "+label, size)
	defer task.Abort()
	if err := b.archives.Add(ctx, imagearchive.Source{Path: path, Label: label, Name: archive.Name, Progress: task}); err != nil {
		return err
	}
	task.Done()
	return nil
}

func (b *builder) checkArchiveSum(ctx context.Context, path, sum string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return &problem{kind: "no checksum", detail: "it is a directory, which has no SHA-256", fix: "leave sha256 out: a layout's own digests are checked"}
	}
	source := localSource(path)
	source.SHA256 = sum
	_, err := b.direct.Copy(ctx, source, fetch.Discard)
	return err
}

// downloadArchive returns the path of an archive's copy: the cache's or, without that, a temporary one.
func (b *builder) downloadArchive(ctx context.Context, archive manifest.ImageArchive) (string, error) {
	file := artifact.File{Path: archivePin, Component: "image archive"}
	it, err := b.resolveFile(ctx, request{file: file, Release: fetch.Release{URL: archive.URL}, sha256: archive.SHA256})
	if err != nil {
		return "", err
	}
	if it.proof == byNone {
		b.note(artifact.NoteUnchecked, it.file.Source, "no sha256 is given for this image archive; only its own digests were checked")
	}
	if _, reused := b.reusableSource(it); b.cache != nil && !reused {
		err := b.copyWithProgress(ctx, it, nil, false, fetch.Discard)
		return b.cache.Path(it.source), err
	}
	dir, err := b.scratch()
	if err != nil {
		return "", err
	}
	f, err := os.CreateTemp(dir, "archive")
	if err != nil {
		return "", err
	}
	err = b.copyWithProgress(ctx, it, nil, false, func(r io.Reader) error {
		size, err := io.Copy(io.NewOffsetWriter(f, 0), r)
		return cmp.Or(err, f.Truncate(size))
	})
	return f.Name(), errors.Join(err, f.Close())
}

// archivedImage returns nil and no error for an image that is in no archive.
func (b *builder) archivedImage(ctx context.Context, reference string, platforms []string) (*registry.Resolved, error) {
	top, ok := b.archives.Find(reference)
	if !ok {
		return nil, nil
	}
	image, err := b.puller.ResolveLocal(ctx, reference, platforms, top, b.archives.Document)
	if pull, ok := errors.AsType[*registry.PullError](err); ok {
		// It is no longer a PullError, for which a build may go on without the image, or with an earlier bundle's.
		from := cmp.Or(strings.Join(b.archives.Archives(reference), ", "), "imageArchives")
		return nil, &problem{kind: pull.Reason, detail: from + ": " + pull.Detail, fix: pull.Fix}
	}
	return image, err
}

// withArchiveHint adds to a registry's refusal that an archive has what may have been meant, such as Podman's localhost/NAME.
func (b *builder) withArchiveHint(reference string, err error) error {
	if _, isPull := errors.AsType[*registry.PullError](err); !isPull {
		return err
	}
	wanted, _ := imageref.Parse(reference)
	similar := slices.DeleteFunc(b.archives.References(), func(name string) bool {
		held, _ := imageref.Parse(name)
		return held.Base() != wanted.Base()
	})
	if len(similar) == 0 {
		return err
	}
	p := classify(err)
	p.detail += "; imageArchives has only " + strings.Join(similar, ", ")
	p.fix = "if an archive's image is meant, use its name, with no digest, or give its entry a name; otherwise " + p.fix
	return &p
}
