// Package imagearchive reads images from docker save files, OCI archives and OCI layouts, and checks every byte of them.
//
// The types of Docker's format are go-containerregistry's, but its readers are not used. tarball.Image opens the archive
// anew for each file, checks no digest, and compresses with the standard library, whose output may change with Go's
// version. Package layout reads only directories. Neither bounds the size of what it decodes.
package imagearchive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/opencontainers/go-digest"

	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/oci"
)

// maxDocumentBytes bounds the manifests and configs of all archives together, which are held in memory.
const maxDocumentBytes = 32 << 20

// Store holds the images of any number of archives. Once the last is added, it is safe for concurrent use.
type Store struct {
	spool  spool
	opened []*os.File

	images map[string]image // by reference
	// manifests has only those that lack nothing below them.
	manifests     map[digest.Digest]*manifest
	configs       map[digest.Digest][]byte
	documentBytes int
	blobs         map[digest.Digest]Blob
	// compressed has what is carried for each uncompressed layer, by its diff ID, so that one which archives share is compressed once.
	compressed map[digest.Digest]layer
}

// manifest is an image manifest, with the platform that its config states, or an index.
type manifest struct {
	*oci.Manifest
	platform oci.Platform
}

// image is what a reference stands for.
type image struct {
	*manifest
	// archives has the labels of those that it comes from.
	archives []string
}

// Blob is a layer, or the config of something that is not an image.
type Blob struct {
	// Archive is the label of the archive that has it.
	Archive string
	Open    func() (io.ReadCloser, error)
}

// Source is an archive to read.
type Source struct {
	// Path is a file, which must stay until the Store is closed, or a directory.
	Path string
	// Label stands for it in messages.
	Label string
	// Name, if set, is the full reference to give its image.
	Name string
	// Progress is written what is read of it.
	Progress io.Writer
}

// New returns an empty Store. It calls scratch for a directory if it has to decompress an archive or compress a layer.
func New(scratch func() (string, error)) *Store {
	return &Store{
		spool: spool{dir: scratch}, images: map[string]image{}, manifests: map[digest.Digest]*manifest{},
		configs: map[digest.Digest][]byte{}, blobs: map[digest.Digest]Blob{}, compressed: map[digest.Digest]layer{},
	}
}

// Close releases the archives and the temporary file.
func (s *Store) Close() {
	for _, f := range s.opened {
		_ = f.Close()
	}
	s.spool.close()
}

// Add reads an archive. What is wrong with its content is an *Error.
func (s *Store) Add(ctx context.Context, source Source) error {
	a := &archive{Store: s, Source: source, ctx: ctx}
	if err := a.open(); err != nil {
		return explain(err)
	}
	entries, err := a.entries()
	if err != nil {
		return explain(err)
	}
	return explain(a.addImages(entries))
}

// References returns the names of all images, sorted.
func (s *Store) References() []string { return slices.Sorted(maps.Keys(s.images)) }

// Archives returns the labels of the archives that gave an image this name.
func (s *Store) Archives(reference string) []string { return s.images[reference].archives }

// Find returns the digest of the top manifest that a full reference stands for. A digest is found under any name.
func (s *Store) Find(reference string) (top digest.Digest, ok bool) {
	if image, ok := s.images[reference]; ok {
		return image.Digest, true
	}
	ref, _ := imageref.Parse(reference)
	top = digest.Digest(ref.Digest)
	return top, s.manifests[top] != nil
}

// Document returns a manifest, an index or an image's config.
func (s *Store) Document(d digest.Digest) ([]byte, bool) {
	if m, ok := s.manifests[d]; ok {
		return m.Data, true
	}
	data, ok := s.configs[d]
	return data, ok
}

// Blob returns any other part of an image.
func (s *Store) Blob(d digest.Digest) (Blob, bool) {
	blob, ok := s.blobs[d]
	return blob, ok
}

// keep records a manifest, with its image config if it has one.
func (s *Store) keep(m *oci.Manifest, config []byte) (_ *manifest, err error) {
	if kept, ok := s.manifests[m.Digest]; ok {
		return kept, nil
	}
	if s.documentBytes += len(m.Data) + len(config); s.documentBytes > maxDocumentBytes {
		return nil, unsupported(fmt.Errorf("the archives' manifests and configs pass the limit of %d MiB", maxDocumentBytes>>20))
	}
	kept := &manifest{Manifest: m}
	if m.HasImageConfig() {
		if kept.platform, err = oci.PlatformIn(config); err != nil {
			return nil, err
		}
		s.configs[m.Config.Digest] = config
	}
	s.manifests[m.Digest] = kept
	return kept, nil
}

// archive is one Source while it is being read.
type archive struct {
	*Store
	Source
	ctx   context.Context
	files tree
}

// entry is an image as an archive lists it.
type entry struct {
	// name is a full reference. Without one, tag has whatever else the archive calls the image.
	name, tag string
	load      func() (*manifest, error)
}

// entries lists the images by index.json, whose digests can be kept, unless manifest.json is the better source.
//
// It is in what Docker 25 and later write without the containerd image store, which has LayerSources or repositories.
// Their OCI manifests are made up during the save, and have had their layers missing or out of order:
// https://github.com/moby/moby/blob/032797ea4bcbde6546b71b5f608dc3bf166bdf28/image/tarexport/save.go
func (a *archive) entries() ([]entry, error) {
	saved, savedErr := a.dockerManifest()
	isMadeUp := a.files.find("repositories") != nil || hasLayerSources(saved)
	if preferSaved := len(saved) > 0 && isMadeUp; !preferSaved && a.files.find(layoutIndex) != nil {
		entries, err := a.layoutEntries()
		if err != nil || len(entries) > 0 {
			return entries, err
		}
	}
	if len(saved) > 0 {
		return a.dockerEntries(saved), nil
	}
	if savedErr != nil && !errors.Is(savedErr, errAbsent) {
		return nil, savedErr
	}
	return nil, notAnArchive(a.files.describe())
}
