package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// origin is the registry that the Manifest names. A mirror stands in for it.
const origin = "registry.example.com"

const manifestHeader = "apiVersion: kubekey.kubesphere.io/v1alpha2\nkind: Manifest\nmetadata: {name: bench}\nspec:\n"

// shape says what images a workload has. Each group has an image for each program, for each platform:
// one of the group's bases, the program, and a small layer of settings. Sizes are in megabytes.
type shape struct {
	groups          int
	platforms       []string
	bases, programs []float64
}

// standardShape is 30 images with 1 GB of distinct blobs: a few large programs, and many small ones.
var standardShape = shape{
	groups:    1,
	platforms: []string{"amd64", "arm64"},
	bases:     []float64{29, 3.5, 0.8},
	programs: []float64{
		14, 3, 90, 8, 21, 0.3, 11, 33, 5, 17, 2, 9, 54, 6, 13,
		1, 25, 7, 19, 4, 12, 38, 1.5, 10, 16, 2.5, 23, 6.5, 9, 5,
	},
}

const settingsSize = 20_000

// image is a tag of the workload.
type image struct {
	repository string
	index      ocispec.Descriptor
	// manifests and blobs are all that the index leads to.
	manifests, blobs []ocispec.Descriptor
}

const tag = "v1"

func (m image) at(host string) string { return host + "/" + m.repository + ":" + tag }

// workload is images in a running registry, and a Manifest that lists them.
type workload struct {
	dir    string
	images []image
	source *registry
	// bundleSum is the hash of the first bundle that was built of it.
	bundleSum string
}

func (w *workload) manifest() string { return filepath.Join(w.dir, "manifest.yaml") }

// close stops the registry and removes all. It does nothing for nil.
func (w *workload) close() error {
	if w == nil {
		return nil
	}
	if w.source != nil {
		w.source.stop()
	}
	return os.RemoveAll(w.dir)
}

// contents returns the size of each distinct manifest and blob.
func (w *workload) contents() map[digest.Digest]int64 {
	sizes := map[digest.Digest]int64{}
	for _, m := range w.images {
		for _, list := range [][]ocispec.Descriptor{{m.index}, m.manifests, m.blobs} {
			for _, d := range list {
				sizes[d.Digest] = d.Size
			}
		}
	}
	return sizes
}

// workload returns the standard one.
func (b *bench) workload(ctx context.Context) (w *workload, err error) {
	if b.standard == nil {
		b.standard, err = b.newWorkload(ctx, "standard", standardShape)
	}
	return b.standard, err
}

func (b *bench) newWorkload(ctx context.Context, name string, s shape) (*workload, error) {
	w := &workload{dir: b.path(name)}
	err := w.generate(ctx, s)
	if err == nil {
		w.source, err = b.startRegistry(ctx, w.dir)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making the %s workload: %w", name, err), w.close())
	}
	var total, largest int64
	for _, size := range w.contents() {
		total, largest = total+size, max(largest, size)
	}
	b.logf("%s workload: %d images, %d MB of distinct blobs, the largest %d MB", name, len(w.images), total/megabyte, (largest+megabyte/2)/megabyte)
	return w, nil
}

func (w *workload) generate(ctx context.Context, s shape) (err error) {
	g := &generator{root: filepath.Join(w.dir, "docker", "registry", "v2"), layers: map[string]ocispec.Descriptor{}}
	if err := os.MkdirAll(g.root, 0o755); err != nil {
		return err
	}
	if g.stock, err = newStock(ctx, filepath.Join(w.dir, "stock")); err != nil {
		return err
	}
	defer g.stock.file.Close()
	var manifest strings.Builder
	fmt.Fprintf(&manifest, manifestHeader+"  arches: [%s]\n  images:\n", strings.Join(s.platforms, ", "))
	for group := range s.groups {
		for i := range s.programs {
			m := g.image(s, group, i)
			if err := errors.Join(g.err, ctx.Err()); err != nil {
				return err
			}
			w.images = append(w.images, m)
			fmt.Fprintf(&manifest, "    - %s\n", m.at(origin))
		}
	}
	return os.WriteFile(w.manifest(), []byte(manifest.String()), 0o644)
}

// generator writes images straight into docker-registry's storage, which is ten times as fast as pushing them.
type generator struct {
	root   string
	stock  *stock
	layers map[string]ocispec.Descriptor // by label
	err    error
}

func (g *generator) image(s shape, group, i int) image {
	m := image{repository: fmt.Sprintf("team%d/app%d", group, i)}
	versioned, base := specs.Versioned{SchemaVersion: 2}, i%len(s.bases)
	for _, arch := range s.platforms {
		platform := ocispec.Platform{OS: "linux", Architecture: arch}
		layers := []ocispec.Descriptor{
			g.layer(fmt.Sprint("base ", group, base, arch), int64(s.bases[base]*megabyte)),
			g.layer("program "+m.repository+arch, int64(s.programs[i]*megabyte)),
			g.layer("settings "+m.repository+arch, settingsSize),
		}
		// Only a runtime checks diff ids, so the layers are not inflated to find the true ones.
		rootFS := ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layers[0].Digest, layers[1].Digest, layers[2].Digest}}
		config := g.document(ocispec.MediaTypeImageConfig, ocispec.Image{Platform: platform, RootFS: rootFS})
		manifest := g.document(ocispec.MediaTypeImageManifest, ocispec.Manifest{Versioned: versioned, MediaType: ocispec.MediaTypeImageManifest, Config: config, Layers: layers})
		manifest.Platform = &platform
		m.manifests, m.blobs = append(m.manifests, manifest), append(append(m.blobs, config), layers...)
	}
	m.index = g.document(ocispec.MediaTypeImageIndex, ocispec.Index{Versioned: versioned, MediaType: ocispec.MediaTypeImageIndex, Manifests: m.manifests})

	for _, d := range m.blobs {
		g.link(m, "_layers/sha256/"+d.Digest.Encoded(), d)
	}
	for _, d := range append([]ocispec.Descriptor{m.index}, m.manifests...) {
		g.link(m, "_manifests/revisions/sha256/"+d.Digest.Encoded(), d)
	}
	g.link(m, "_manifests/tags/"+tag+"/current", m.index)
	return m
}

func (g *generator) layer(label string, size int64) ocispec.Descriptor {
	if _, made := g.layers[label]; !made {
		g.layers[label] = g.blob(ocispec.MediaTypeImageLayerGzip, func(w io.Writer) error { return g.stock.writeLayer(w, label, size) })
	}
	return g.layers[label]
}

func (g *generator) document(mediaType string, value any) ocispec.Descriptor {
	return g.blob(mediaType, func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
}

func (g *generator) blob(mediaType string, write func(io.Writer) error) ocispec.Descriptor {
	digester := digest.SHA256.Digester()
	f, err := os.Create(filepath.Join(g.root, "new"))
	if err != nil {
		g.err = err
		return ocispec.Descriptor{Digest: digester.Digest()}
	}
	out := bufio.NewWriterSize(io.MultiWriter(f, digester.Hash()), 256<<10)
	err = errors.Join(write(out), out.Flush())
	size, seekErr := f.Seek(0, io.SeekCurrent)
	hex := digester.Digest().Encoded()
	dir := filepath.Join(g.root, "blobs", "sha256", hex[:2], hex)
	g.err = errors.Join(g.err, err, seekErr, f.Close(), os.MkdirAll(dir, 0o755), os.Rename(f.Name(), filepath.Join(dir, "data")))
	return ocispec.Descriptor{MediaType: mediaType, Digest: digester.Digest(), Size: size}
}

func (g *generator) link(m image, path string, d ocispec.Descriptor) {
	dir := filepath.Join(g.root, "repositories", m.repository, path)
	g.err = errors.Join(g.err, os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "link"), []byte(d.Digest), 0o644))
}
