package imagearchive

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/mholt/archives"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"kkbundle.dev/kkbundle/internal/oci"
)

// dockerIndex lists the images of docker save, which have no manifests.
const dockerIndex = "manifest.json"

// configName matches the names that tools give a config, all of which hold its digest.
var configName = regexp.MustCompile(`([0-9a-f]{64})(\.json)?$`)

var layerTypes = map[string]string{
	archives.Gz{}.MediaType():   ocispec.MediaTypeImageLayerGzip,
	archives.Zstd{}.MediaType(): ocispec.MediaTypeImageLayerZstd,
}

func (a *archive) dockerManifest() (saved tarball.Manifest, err error) {
	data, err := a.document(dockerIndex)
	if err != nil {
		return nil, err
	}
	if json.Valid(data) && bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) { // Many programs have a file of this name.
		return nil, notAnArchive("its manifest.json is not that of docker save")
	}
	if err := oci.CheckSize(data); err != nil {
		return nil, unsupported(fmt.Errorf("%s: %w", dockerIndex, err))
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, fmt.Errorf("%s: %w", dockerIndex, err)
	}
	return saved, nil
}

func hasLayerSources(saved tarball.Manifest) bool {
	return slices.ContainsFunc(saved, func(d tarball.Descriptor) bool { return len(d.LayerSources) > 0 })
}

func (a *archive) dockerEntries(saved tarball.Manifest) (entries []entry) {
	layers := map[*file]layer{} // Images share layers, and one image may repeat them.
	for _, image := range saved {
		load := func() (*manifest, error) { return a.loadSaved(image, layers) }
		for _, name := range image.RepoTags {
			entries = append(entries, newEntry(name, load))
		}
		if len(image.RepoTags) == 0 {
			entries = append(entries, entry{load: load})
		}
	}
	return entries
}

// loadSaved makes a manifest for an image. It is OCI's, since Docker's has no type for a zstd layer.
func (a *archive) loadSaved(image tarball.Descriptor, layers map[*file]layer) (*manifest, error) {
	config, err := a.document(image.Config)
	if err != nil {
		return nil, fmt.Errorf("the config %w", err)
	}
	id := oci.Digest(config)
	if match := configName.FindStringSubmatch(image.Config); match != nil && match[1] != id.Encoded() {
		return nil, mismatch("config", image.Config, id, digest.NewDigestFromEncoded(digest.SHA256, match[1]))
	}
	var parsed struct{ RootFS v1.RootFS }
	if err := json.Unmarshal(config, &parsed); err != nil {
		return nil, fmt.Errorf("the config %.200q: %w", image.Config, err)
	}
	diffIDs := parsed.RootFS.DiffIDs
	if len(diffIDs) != len(image.Layers) {
		return nil, fmt.Errorf("the config %.200q has %d layers, but %s lists %d", image.Config, len(diffIDs), dockerIndex, len(image.Layers))
	}
	m := ocispec.Manifest{
		MediaType: ocispec.MediaTypeImageManifest, Layers: []ocispec.Descriptor{},
		Config: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageConfig, Digest: id, Size: int64(len(config))},
	}
	m.SchemaVersion = 2
	for i, name := range image.Layers {
		f := a.files.find(name)
		if f == nil {
			return nil, fmt.Errorf("the layer %.200q %w", name, errAbsent)
		}
		want := digest.Digest(diffIDs[i].String())
		if _, done := layers[f]; !done {
			if layers[f], err = a.readLayer(f, want); err != nil {
				return nil, fmt.Errorf("the layer %.200q: %w", name, err)
			}
		}
		l := layers[f]
		if l.diffID != want {
			return nil, mismatch("layer", name, l.diffID, want)
		}
		a.blobs[l.digest] = Blob{a.Label, l.open}
		m.Layers = append(m.Layers, ocispec.Descriptor{MediaType: l.mediaType, Digest: l.digest, Size: l.size})
	}
	data, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	made, err := oci.Parse(data)
	if err != nil {
		return nil, unsupported(err)
	}
	return a.keep(made, config)
}

func mismatch(what, name string, got, want digest.Digest) error {
	return fmt.Errorf("the %s %.200q has the digest %.19s, but should have %.19s", what, name, got, want)
}

// layer is a saved layer in the form in which it is carried.
type layer struct {
	*file
	mediaType string
	// diffID is the digest of its uncompressed content.
	diffID digest.Digest
}

// readLayer finds a layer's diff ID, which should be want, and compresses the layer if it is not.
func (a *archive) readLayer(f *file, want digest.Digest) (l layer, err error) {
	if f.gzipped != nil {
		return smaller(f, f.gzipped), nil
	}
	earlier, isKnown := a.compressed[want]
	var gzipped *file
	err = a.read(f, func(r *bufio.Reader) (err error) {
		if compression := compressionOf(a.ctx, start(r)); compression != nil {
			l, err = a.readCompressed(f, r, compression)
		} else if !isKnown {
			gzipped, err = a.spool.gzip(r)
		}
		return err
	})
	if wasCompressed := l.file != nil; err != nil || wasCompressed {
		return l, err
	}
	if isKnown {
		earlier.diffID = f.digest // This copy has to be whole too.
		return earlier, nil
	}
	l = smaller(f, gzipped)
	a.compressed[f.digest] = l
	if l.file != gzipped {
		err = a.spool.removeLast(gzipped)
	}
	return l, err
}

// smaller chooses the form to carry. What gzip shrinks by less than a twentieth, such as a model's weights, stays as it is.
func smaller(plain, gzipped *file) layer {
	if gzipped.size > plain.size-plain.size/20 {
		return layer{plain, ocispec.MediaTypeImageLayer, plain.digest}
	}
	return layer{gzipped, ocispec.MediaTypeImageLayerGzip, plain.digest}
}

// readCompressed keeps a layer as it is if runtimes can pull it so. docker load also takes xz and bzip2, which they cannot.
func (a *archive) readCompressed(f *file, r *bufio.Reader, compression archives.Compression) (layer, error) {
	plain, err := compression.OpenReader(r)
	if err != nil {
		return layer{}, err
	}
	defer plain.Close()
	if mediaType, ok := layerTypes[compression.MediaType()]; ok {
		diffID, err := digest.SHA256.FromReader(plain)
		return layer{f, mediaType, diffID}, err
	}
	copied, err := a.spool.copyGzipped(plain)
	if err != nil {
		return layer{}, err
	}
	return smaller(copied, copied.gzipped), nil
}
