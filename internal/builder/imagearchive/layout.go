package imagearchive

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"kkbundle.dev/kkbundle/internal/oci"
)

const (
	layoutIndex = ocispec.ImageIndexFile
	// containerdName has the full name, where OCI's own annotation often has only the tag.
	containerdName = "io.containerd.image.name"
	// containerdSubject marks a signature or other referrer that was exported beside its image.
	containerdSubject = "io.containerd.manifest.subject"
	maxIndexDepth     = 4
)

// errLeftOut marks an image that an index lists and the archive does not hold. containerd exports the whole
// index with only the platforms that it has pulled, and of the others at most the manifest:
// https://github.com/containerd/containerd/blob/19f9e7eaa9aa0c616d660d7660cadc6c1a4bdb12/core/images/archive/exporter.go
var errLeftOut = errors.New("the archive does not hold all of the image")

func blobName(d digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

func (a *archive) layoutEntries() (entries []entry, err error) {
	data, err := a.document(layoutIndex)
	if err != nil {
		return nil, err
	}
	// An index of nothing may have no type, and many programs have a file of this name.
	if index, err := oci.Decode(data); err == nil && len(index.Manifests) == 0 {
		return nil, nil
	}
	index, err := oci.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", layoutIndex, err)
	}
	l := &layout{archive: a, loaded: map[digest.Digest]outcome{}}
	for _, d := range index.Manifests {
		name := cmp.Or(d.Annotations[containerdName], d.Annotations[ocispec.AnnotationRefName])
		if isAttachment := oci.AttestationOf(d) != "" || d.Annotations[containerdSubject] != ""; !isAttachment {
			entries = append(entries, newEntry(name, func() (*manifest, error) { return l.load(d, 0) }))
		}
	}
	return entries, nil
}

// layout reads an OCI layout, and each manifest of it once.
type layout struct {
	*archive
	loaded map[digest.Digest]outcome
}

type outcome struct {
	manifest *manifest
	err      error
}

// load checks all that lies below a descriptor. Of an index it returns what the archive holds.
func (l *layout) load(d ocispec.Descriptor, depth int) (*manifest, error) {
	o, done := l.loaded[d.Digest]
	if !done {
		o.manifest, o.err = l.loadManifest(d, depth)
		l.loaded[d.Digest] = o
	}
	return o.manifest, o.err
}

func (l *layout) loadManifest(d ocispec.Descriptor, depth int) (*manifest, error) {
	data, err := l.checkedDocument("manifest", d)
	if err != nil {
		return nil, err
	}
	m, err := oci.Parse(data)
	if err != nil {
		return nil, unsupported(fmt.Errorf("%s: %w", blobName(d.Digest), err))
	}
	if m.IsIndex() {
		return l.loadIndex(m, depth)
	}
	var config []byte
	blobs := m.Blobs()
	if m.HasImageConfig() {
		if config, err = l.checkedDocument("config", m.Config); err != nil {
			return nil, err
		}
		blobs = m.Layers
	}
	for _, blob := range slices.DeleteFunc(slices.Clone(blobs), oci.IsForeign) {
		f := l.files.find(blobName(blob.Digest))
		if f == nil {
			return nil, fmt.Errorf("the layer %q %w", blobName(blob.Digest), errAbsent)
		}
		if err := l.check("layer", f, blob); err != nil {
			return nil, err
		}
		l.blobs[blob.Digest] = Blob{l.Label, f.open}
	}
	return l.keep(m, config)
}

func (l *layout) loadIndex(index *oci.Manifest, depth int) (*manifest, error) {
	if depth >= maxIndexDepth {
		return nil, unsupported(fmt.Errorf("its indexes are nested past the limit of %d", maxIndexDepth))
	}
	held := map[digest.Digest]bool{}
	for _, d := range index.Manifests {
		child, err := l.load(d, depth+1)
		// Attestations may share one empty config, so only their layers tell whether they were exported.
		isUnexported := oci.AttestationOf(d) != "" && errors.Is(err, errAbsent)
		if err != nil && !errors.Is(err, errLeftOut) && !isUnexported {
			return nil, err
		}
		held[d.Digest] = err == nil && child.Digest == d.Digest
	}
	var keep []bool
	for _, d := range index.Manifests {
		keep = append(keep, held[d.Digest] && held[cmp.Or(oci.AttestationOf(d), d.Digest)])
	}
	if !slices.Contains(keep, true) {
		return nil, fmt.Errorf("%w: it has no platform of the index %s", errLeftOut, blobName(index.Digest))
	}
	trimmed, err := index.Trim(keep)
	if err != nil {
		return nil, err
	}
	return l.keep(trimmed, nil)
}

func (l *layout) checkedDocument(what string, d ocispec.Descriptor) ([]byte, error) {
	name := blobName(d.Digest)
	data, err := l.document(name)
	if errors.Is(err, errAbsent) {
		return nil, fmt.Errorf("%w: the %s %w", errLeftOut, what, err)
	} else if err != nil {
		return nil, err
	}
	return data, l.check(what, l.files.find(name), d)
}

func (l *layout) check(what string, f *file, d ocispec.Descriptor) error {
	if f.size != d.Size {
		return fmt.Errorf("the %s %q has %d bytes, but should have %d", what, blobName(d.Digest), f.size, d.Size)
	}
	if f.digest == "" {
		if err := l.read(f, nil); err != nil {
			return err
		}
	}
	if f.digest != d.Digest {
		return mismatch(what, blobName(d.Digest), f.digest, d.Digest)
	}
	return nil
}
