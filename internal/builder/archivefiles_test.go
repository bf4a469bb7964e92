package builder

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mholt/archives"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"kkbundle.dev/kkbundle/internal/oci"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
)

// archiveFiles is the content of an image archive. Content that starts with symlink is the target of one.
type archiveFiles map[string][]byte

const symlink = "-> "

func (a archiveFiles) tar(t *testing.T, prefix string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if target, ok := strings.CutPrefix(string(a[name]), symlink); ok {
			must(0, w.WriteHeader(&tar.Header{Name: prefix + name, Typeflag: tar.TypeSymlink, Linkname: target}))(t)
			continue
		}
		must(0, w.WriteHeader(&tar.Header{Name: prefix + name, Size: int64(len(a[name]))}))(t)
		must(w.Write(a[name]))(t)
	}
	must(0, w.Close())(t)
	return out.Bytes()
}

func compress(t *testing.T, c archives.Compressor, data []byte) []byte {
	var out bytes.Buffer
	w := must(c.OpenWriter(&out))(t)
	must(w.Write(data))(t)
	must(0, w.Close())(t)
	return out.Bytes()
}

func (s *site) writeArchive(name string, files archiveFiles) {
	s.write(name, string(files.tar(s.t, "")))
}

// savedImage is an image before it is put into an archive.
type savedImage struct {
	name, arch string
	layers     [][]byte
	config     []byte
}

// newSaved returns an image with a layer for each content.
func newSaved(t *testing.T, name, arch string, contents ...string) savedImage {
	image := savedImage{name: name, arch: arch}
	config := ocispec.Image{Platform: ocispec.Platform{OS: "linux", Architecture: arch}, RootFS: ocispec.RootFS{Type: "layers"}}
	for _, content := range contents {
		layer := archiveFiles{"file": []byte(content)}.tar(t, "")
		image.layers = append(image.layers, layer)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, oci.Digest(layer))
	}
	image.config = must(json.Marshal(config))(t)
	return image
}

func (i savedImage) id() digest.Digest { return oci.Digest(i.config) }

// dockerSave is the format of Docker before 25, which writes a layer once and links to it from then on.
func dockerSave(t *testing.T, images ...savedImage) archiveFiles {
	files := archiveFiles{"repositories": []byte("{}")}
	first := map[string]string{}
	var list []map[string]any
	for i, image := range images {
		var layers []string
		for j, layer := range image.layers {
			name := fmt.Sprintf("%d%d/layer.tar", i, j)
			if target, ok := first[string(layer)]; ok {
				files[name] = []byte(symlink + "../" + target)
			} else {
				files[name] = layer
				first[string(layer)] = name
			}
			layers = append(layers, name)
		}
		files[image.id().Encoded()+".json"] = image.config
		list = append(list, map[string]any{"Config": image.id().Encoded() + ".json", "RepoTags": strings.Fields(image.name), "Layers": layers})
	}
	files["manifest.json"] = must(json.Marshal(list))(t)
	return files
}

func blobPath(d digest.Digest) string { return "blobs/sha256/" + d.Encoded() }

func (a archiveFiles) blob(mediaType string, data []byte) ocispec.Descriptor {
	a[blobPath(oci.Digest(data))] = data
	return ocispec.Descriptor{MediaType: mediaType, Digest: oci.Digest(data), Size: int64(len(data))}
}

// image adds an OCI manifest and all below it.
func (a archiveFiles) image(t *testing.T, image savedImage) ocispec.Descriptor {
	m := ocispec.Manifest{MediaType: ocispec.MediaTypeImageManifest, Config: a.blob(ocispec.MediaTypeImageConfig, image.config)}
	m.SchemaVersion = 2
	for _, layer := range image.layers {
		m.Layers = append(m.Layers, a.blob(ocispec.MediaTypeImageLayerGzip, bundletest.Gzip(t, layer)))
	}
	d := a.blob(m.MediaType, must(json.Marshal(m))(t))
	d.Platform = &ocispec.Platform{OS: "linux", Architecture: image.arch}
	return d
}

func (a archiveFiles) attestation(t *testing.T, subject ocispec.Descriptor) ocispec.Descriptor {
	d := a.image(t, newSaved(t, "", "unknown", "about "+string(subject.Digest)))
	return annotated(d, "vnd.docker.reference.digest", string(subject.Digest))
}

func (a archiveFiles) index(t *testing.T, entries ...ocispec.Descriptor) ocispec.Descriptor {
	return a.blob(ocispec.MediaTypeImageIndex, must(oci.NewIndex(entries))(t).Data)
}

// layout makes it an OCI layout of these entries.
func (a archiveFiles) layout(t *testing.T, entries ...ocispec.Descriptor) archiveFiles {
	a["oci-layout"] = []byte(`{"imageLayoutVersion":"1.0.0"}`)
	a["index.json"] = must(oci.NewIndex(entries))(t).Data
	return a
}

func annotated(d ocispec.Descriptor, key, value string) ocispec.Descriptor {
	d.Annotations = map[string]string{key: value}
	return d
}

func withRefName(d ocispec.Descriptor, name string) ocispec.Descriptor {
	return annotated(d, ocispec.AnnotationRefName, name)
}

// ociLayout names its images as skopeo and Podman do.
func ociLayout(t *testing.T, images ...savedImage) archiveFiles {
	files := archiveFiles{}
	var entries []ocispec.Descriptor
	for _, image := range images {
		entries = append(entries, withRefName(files.image(t, image), image.name))
	}
	return files.layout(t, entries...)
}
