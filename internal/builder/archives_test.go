package builder

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/mholt/archives"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/oci"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
)

const web1 = "docker.io/library/web:1"

// archiveSite has no installers, which take most of a small build's time.
func archiveSite(t *testing.T, spec string) *site {
	s := newSite(t, spec)
	s.Executable = s.path("elsewhere/kkbundle")
	return s
}

// wantImage checks that a reference stands for exactly these images, and that each layer unpacks to what was saved.
func wantImage(t *testing.T, bundle *artifact.Bundle, reference string, images ...savedImage) {
	t.Helper()
	graph := must(bundle.Graph(bundletest.FindImage(bundle, reference)))(t)
	manifests := slices.DeleteFunc(graph.Manifests, func(m oci.Manifest) bool { return m.IsIndex() })
	if len(manifests) != len(images) {
		t.Fatalf("%s has %d manifests, want %d", reference, len(manifests), len(images))
	}
	decompressors := map[string]archives.Decompressor{ocispec.MediaTypeImageLayerGzip: archives.Gz{}, ocispec.MediaTypeImageLayerZstd: archives.Zstd{}}
	for i, m := range manifests {
		if m.Config.Digest != images[i].id() || len(m.Layers) != len(images[i].layers) {
			t.Fatalf("%s has the manifest %s, want the config %s", reference, m.Data, images[i].id())
		}
		for j, layer := range m.Layers {
			r := must(bundle.OpenBlob(string(layer.Digest)))(t)
			defer r.Close()
			if d, ok := decompressors[layer.MediaType]; ok {
				r = must(d.OpenReader(r))(t)
			}
			if !bytes.Equal(must(fetch.ReadAtMost(r, 16<<20))(t), images[i].layers[j]) {
				t.Errorf("%s: layer %d, of type %s, has other content", reference, j, layer.MediaType)
			}
		}
	}
}

func (s *site) wantNoRequests() {
	s.t.Helper()
	if got := s.Requests(); len(got) > 0 {
		s.t.Errorf("requests: %v", got)
	}
}

func TestDockerSaveInEveryWrapping(t *testing.T) {
	s := archiveSite(t, "imageArchives: [images]")
	weights := string(bundletest.Random("weights", 100_000))
	web := newSaved(t, "web:1 registry.test/shop/web:1", "amd64", "base", "web", "base", weights)
	db := newSaved(t, "localhost/db:2", "amd64", "base", "db")
	files := dockerSave(t, web, db)
	plain := files.tar(t, "")
	s.write("images", string(plain))
	bundle := s.build()
	wantImage(t, bundle, web1, web)
	wantImage(t, bundle, "registry.test/shop/web:1", web)
	wantImage(t, bundle, "localhost/db:2", db)
	if !bundle.HasBlob(string(oci.Digest(web.layers[3]))) || bundle.HasBlob(string(oci.Digest(web.layers[0]))) {
		t.Error("only the layers that shrink should be compressed")
	}
	want := s.buildSum()

	// Docker 25 adds an OCI layout, whose manifests may be wrong.
	docker25 := dockerSave(t, web, db)
	docker25.layout(t, withRefName(docker25.image(t, newSaved(t, "", "amd64")), "1"))
	for name, data := range map[string][]byte{
		"gzip": compress(t, archives.Gz{}, plain), "zstd": compress(t, archives.Zstd{}, plain),
		"xz": compress(t, archives.Xz{}, plain), "bzip2": compress(t, archives.Bz2{}, plain),
		"./": files.tar(t, "./"), "a directory": files.tar(t, "saved/"), "padding": append(slices.Clone(plain), make([]byte, 9000)...),
		"another order": dockerSave(t, db, web).tar(t, ""), "Docker 25": docker25.tar(t, ""),
	} {
		if s.write("images", string(data)); s.buildSum() != want {
			t.Errorf("%s gives another bundle", name)
		}
	}
	s.wantNoRequests()
}

func TestDockerSaveWithCompressedLayers(t *testing.T) {
	s := archiveSite(t, "imageArchives: [web.tar]")
	web := newSaved(t, "web:1", "amd64", "gzip", "zstd", "xz", "none")
	files := dockerSave(t, web)
	for i, c := range []archives.Compressor{archives.Gz{}, archives.Zstd{}, archives.Xz{}} {
		files[fmt.Sprintf("0%d/layer.tar", i)] = compress(t, c, web.layers[i])
	}
	s.writeArchive("web.tar", files)
	bundle := s.build()
	wantImage(t, bundle, web1, web)
	if !bundle.HasBlob(string(oci.Digest(files["00/layer.tar"]))) {
		t.Error("a gzip layer was compressed anew")
	}
	files["00/layer.tar"] = compress(t, archives.Gz{}, web.layers[1])
	s.writeArchive("web.tar", files)
	s.fail("damaged archive", "00/layer.tar")
}

// A delta leaves out a layer only if it compresses as it did for the base, which an earlier release may have built.
// If an update of the compressor fails this test, each site's next delta has all saved layers again.
func TestSavedLayersKeepTheirDigests(t *testing.T) {
	s := archiveSite(t, "imageArchives: [web.tar]")
	var text strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&text, "line %d of %s\n", i, fetch.Sum([]byte{byte(i), byte(i >> 10)})[:i%50])
	}
	s.writeArchive("web.tar", dockerSave(t, newSaved(t, "web:1", "amd64", text.String())))
	const want = "sha256:138b2c41586b86726f446b5e3c5bc98f4ada438ffb7a305e61b350bb89986421"
	if got := bundletest.FindImage(s.build(), web1).Digest; got != want {
		t.Errorf("the manifest's digest is %s, want %s", got, want)
	}
}

func TestOCILayoutsKeepTheirDigests(t *testing.T) {
	s := archiveSite(t, "arches: [amd64, arm64]\nimageArchives: [web]")
	files := archiveFiles{}
	amd := files.image(t, newSaved(t, "", "amd64", "a"))
	uncompressed := files.blob(ocispec.MediaTypeImageLayer, archiveFiles{"file": nil}.tar(t, ""))
	config := files.blob(ocispec.MediaTypeImageConfig, newSaved(t, "", "arm64", "").config)
	arm := files.blob(ocispec.MediaTypeImageManifest, fmt.Appendf(nil, `{"schemaVersion":2,"config":{"mediaType":%q,"digest":%q,"size":%d},"layers":[{"mediaType":%q,"digest":%q,"size":%d}]}`,
		config.MediaType, config.Digest, config.Size, uncompressed.MediaType, uncompressed.Digest, uncompressed.Size))
	top := files.index(t, amd, arm, files.attestation(t, amd))
	top.Annotations = map[string]string{"io.containerd.image.name": web1, ocispec.AnnotationRefName: "1"}
	files.layout(t, top)

	for name, data := range files {
		s.write("web/"+name, string(data))
	}
	if image := bundletest.FindImage(s.build(), web1); image.Digest != string(top.Digest) || len(image.Platforms) != 2 {
		t.Errorf("%+v, want %s", image, top.Digest)
	}
	want := s.buildSum()
	must(0, os.RemoveAll(s.path("web")))(t)
	for _, data := range [][]byte{files.tar(t, ""), bundletest.Gzip(t, files.tar(t, ""))} {
		if s.write("web", string(data)); s.buildSum() != want {
			t.Error("the layout's tar gives another bundle")
		}
	}
}

func TestIndexWithPlatformsThatWereNotExported(t *testing.T) {
	s := archiveSite(t, "imageArchives: [web.tar]")
	files := archiveFiles{}
	web := newSaved(t, "", "amd64", "base", "a")
	armImage := newSaved(t, "", "arm64", "base", "b")
	amd := files.image(t, web)
	arm := files.image(t, armImage)
	delete(files, blobPath(armImage.id())) // Its manifest alone is there.
	elsewhere := archiveFiles{}
	top := files.index(t, amd, arm, elsewhere.image(t, newSaved(t, "", "s390x", "c")), elsewhere.attestation(t, amd), files.attestation(t, arm))
	referrer := annotated(elsewhere.attestation(t, arm), "io.containerd.manifest.subject", string(arm.Digest))
	s.writeArchive("web.tar", files.layout(t, withRefName(top, web1), referrer))
	wantImage(t, s.build(), web1, web)

	s.setManifest("arches: [amd64, arm64]\nimageArchives: [web.tar]")
	s.fail("platform missing", "web.tar: no image for linux/arm64; it has linux/amd64", "--allow-missing-platforms")
	s.AllowMissingPlatforms = true
	contains(t, notes(s.build(), artifact.NoteWarning), "no image for linux/arm64")

	s.writeArchive("web.tar", files.layout(t, withRefName(top, "web@"+string(top.Digest))))
	s.fail("web.tar wrong digest", "a name with a tag")
	s.wantNoRequests()
}

func TestOneNameForSeveralArchitectures(t *testing.T) {
	s := archiveSite(t, "arches: [amd64, arm64]\nimageArchives: [amd.tar, arm.tar, again.tar]")
	amd := newSaved(t, "web:1", "amd64", "base", "a")
	arm := newSaved(t, web1, "arm64", "base", "b")
	s.writeArchive("amd.tar", dockerSave(t, amd))
	s.writeArchive("arm.tar", ociLayout(t, arm))
	s.writeArchive("again.tar", ociLayout(t, amd))
	bundle := s.build()
	wantImage(t, bundle, web1, amd, arm)
	want := bundletest.FindImage(bundle, web1)
	s.setManifest("arches: [amd64, arm64]\nimageArchives: [arm.tar, amd.tar]")
	if got := bundletest.FindImage(s.build(), web1); got.Digest != want.Digest || !slices.Equal(got.Platforms, []string{"linux/amd64", "linux/arm64"}) {
		t.Errorf("in another order it is %+v, want %+v", got, want)
	}
	s.setManifest("arches: [arm64]\nimageArchives: [arm.tar, amd.tar]")
	wantImage(t, s.build(), web1, arm)

	s.writeArchive("again.tar", dockerSave(t, newSaved(t, "web:1", "amd64", "newer")))
	s.setManifest("imageArchives: [amd.tar, again.tar]")
	s.fail("again.tar listed twice", "amd.tar have different images of "+web1+" for linux/amd64")
}

func TestArchiveNames(t *testing.T) {
	image := func(name, content string) savedImage { return newSaved(t, name, "amd64", content) }
	const given = "registry.test/web:2"
	for name, tc := range map[string]struct {
		files       archiveFiles
		withoutName string // the error, if any
		withName    string // the error, or else the references
	}{
		"renamed":      {dockerSave(t, image("old:1 old:latest", "web")), "", given},
		"saved by ID":  {dockerSave(t, image("", "web")), "has no name", given},
		"one by ID":    {dockerSave(t, image("db:1", "db"), image("", "web")), "has no name", "docker.io/library/db:1 " + given},
		"only a tag":   {ociLayout(t, image("latest", "web")), `has no name, only "latest"`, given},
		"by tag":       {ociLayout(t, image("1", "old"), image("2", "web")), "has no name", given},
		"by name":      {dockerSave(t, image("db:1", "db"), image(given, "web")), "", given},
		"two for one":  {dockerSave(t, image("a:1", "a"), image("b:1", "b")), "", `more than one image for linux/amd64; the archive has "docker.io/library/a:1", "docker.io/library/b:1"`},
		"an ID as one": {ociLayout(t, image(given, "web"), image(string(image("", "web").id()), "web")), "", given},
	} {
		t.Run(name, func(t *testing.T) {
			s := archiveSite(t, "imageArchives: [a.tar]")
			s.writeArchive("a.tar", tc.files)
			if tc.withoutName != "" {
				s.fail("a.tar no name", tc.withoutName, "name: REPOSITORY:TAG")
			} else if got := strings.Join(references(s.build()), " "); strings.Contains(got, "sha256") {
				t.Errorf("it carries %s", got)
			}
			s.setManifest("imageArchives: [{localPath: a.tar, name: " + given + "}]")
			if !strings.HasSuffix(tc.withName, given) {
				s.fail(tc.withName)
				return
			}
			bundle := s.build()
			wantImage(t, bundle, given, image("", "web"))
			if got := strings.Join(references(bundle), " "); got != tc.withName {
				t.Errorf("it carries %s, want %s", got, tc.withName)
			}
		})
	}
}

func podOf(images ...string) string {
	text := "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n"
	for i, image := range images {
		text += fmt.Sprintf("  - {name: c%d, image: %q}\n", i, image)
	}
	return text
}

func TestArchivesSatisfyEverySpelling(t *testing.T) {
	s := archiveSite(t, "images: [index.docker.io/library/web:1]\nfiles: [pod.yaml]\nimageArchives: [web.tar]")
	web := newSaved(t, "web:1", "amd64", "web")
	s.writeArchive("web.tar", ociLayout(t, web, newSaved(t, "localhost/db:latest", "amd64", "db")))
	pinned := "web:1@" + string(archiveFiles{}.image(t, web).Digest)
	s.write("pod.yaml", podOf("web:1", "library/web:1", pinned, "localhost/db"))
	bundle := s.build()
	wantImage(t, bundle, web1, web)
	wantImage(t, bundle, "docker.io/library/"+pinned, web)
	s.wantNoRequests()

	s.write("pod.yaml", podOf("db"))
	s.fail("docker.io/library/db:latest", "imageArchives has only localhost/db:latest")
}

func TestArchivesHaveWhatAClusterNeeds(t *testing.T) {
	s := newSite(t, kubernetesOnly+"\nimageArchives: [own.tar]")
	s.setCluster("network: {plugin: bridge}\naddons: [{name: a, sources: {yaml: {path: [pod.yaml]}}}]")
	s.publishAdditions()
	pause := newSaved(t, "registry.test/k8s/pause:3.9", "amd64", "pause")
	web := newSaved(t, "registry.kkbundle.internal:5443/shop/web:1", "amd64", "web")
	s.writeArchive("own.tar", dockerSave(t, pause, web))
	s.write("pod.yaml", podOf(web.name))
	bundle := s.build()
	s.wantComplete(bundle)
	wantImage(t, bundle, web.name, web)
	if got := s.downloads("pause"); len(got) > 0 || bundletest.FindImage(bundle, pause.name).Role != "pause" {
		t.Errorf("the archive's pause image was not taken: %v", got)
	}
}

func TestArchiveWinsOverLockRegistryAndReuse(t *testing.T) {
	s := archiveSite(t, "images: [web:1]")
	s.Image("web:1", []byte("the registry's"), "amd64")
	s.Lock = s.path("lock.json")
	s.Output = s.path("old.tar.gz")
	s.build()
	s.Reuse = []string{s.Output}
	s.Output = s.path("bundle.tar.gz")
	s.Requests()
	s.setManifest("images: [web:1]\nimageArchives: [web.tar]")
	for _, content := range []string{"first", "second"} {
		web := newSaved(t, "web:1", "amd64", content)
		s.writeArchive("web.tar", dockerSave(t, web))
		wantImage(t, s.build(), web1, web)
	}
	s.writeArchive("web.tar", dockerSave(t, newSaved(t, "web:1", "arm64", "third")))
	s.fail("platform missing", "web.tar: no image for linux/amd64")
	must(0, os.Remove(s.path("web.tar")))(t)
	s.fail("web.tar unreadable")
	s.wantNoRequests()
}

func TestDeltaOfAnArchive(t *testing.T) {
	s := archiveSite(t, "imageArchives: [web.tar]")
	base := hex.EncodeToString(bundletest.Random("base", 300_000))
	s.writeArchive("web.tar", dockerSave(t, newSaved(t, "web:1", "amd64", base, "one")))
	s.Output = s.path("base.tar.gz")
	s.build()
	s.BasePath = s.Output
	s.Writer.Base = must(artifact.LoadInventory(s.BasePath, ""))(t)
	s.Output = s.path("bundle.tar.gz")
	web := newSaved(t, "web:2", "amd64", base, "two")
	s.write("web.tar", string(bundletest.Gzip(t, dockerSave(t, web).tar(t, ""))))
	wantImage(t, s.build(), "docker.io/library/web:2", web)
	if size := must(os.Stat(s.Output))(t).Size(); size > 30_000 {
		t.Errorf("the delta has %d bytes", size)
	}
}

func TestArchiveFromAURL(t *testing.T) {
	const url = "https://files.test/web.tar"
	web := newSaved(t, "web:1", "amd64", "web")
	data := dockerSave(t, web).tar(t, "")
	s := archiveSite(t, fmt.Sprintf("imageArchives: [{url: %q, sha256: %s}]", url, fetch.Sum(data)))
	s.File(url, data)
	s.Lock = s.path("lock.json")
	want := s.buildSum()
	s.Requests()
	wantImage(t, s.build(), web1, web)
	s.wantNoRequests()
	if s.CacheDir = ""; s.buildSum() != want {
		t.Error("without the cache it is another bundle")
	}

	s.File(url, dockerSave(t, newSaved(t, "web:1", "amd64", "new")).tar(t, ""))
	s.setManifest("imageArchives: [" + url + "]")
	s.fail("changed since", "--update-lock")
	s.UpdateLock = true
	contains(t, notes(s.build(), artifact.NoteUnchecked), url+": no sha256")
	s.write("web.tar", string(data)+"\x00")
	for _, source := range []string{"localPath: web.tar", "url: " + url} {
		s.setManifest("imageArchives: [{" + source + ", sha256: " + fetch.Sum(data) + "}]")
		s.fail("web.tar wrong checksum")
	}
}

func TestBadArchives(t *testing.T) {
	web := newSaved(t, "web:1", "amd64", "the layer's content")
	saved := dockerSave(t, web).tar(t, "")
	gzipped := bundletest.Gzip(t, saved)
	layer := bundletest.Gzip(t, web.layers[0])
	flip := func(data, part []byte) []byte {
		data = slices.Clone(data)
		data[bytes.LastIndex(data, part)+len(part)/2] ^= 1
		return data
	}
	without := func(files archiveFiles, name string) []byte {
		delete(files, name)
		return files.tar(t, "")
	}
	const damaged = "bad.tar damaged archive "
	const other = "bad.tar not an image archive "
	s := archiveSite(t, "images: [web:1]\nimageArchives: [good.tar, bad.tar]")
	s.write("good.tar", string(saved))
	for _, tc := range []struct {
		data []byte
		want string
	}{
		{nil, damaged + "it is empty"},
		{saved[:300], damaged + "it is cut short"},
		{saved[:1100], damaged + `it is cut short: unexpected EOF, in or after "00/layer.tar"`},
		{saved[:len(saved)-1024], damaged + "it is cut short"},
		{gzipped[:20], damaged + "it is cut short"},
		{gzipped[:len(gzipped)/2], damaged + "it is cut short"},
		{gzipped[:len(gzipped)-2], damaged + "it is cut short"},
		{flip(gzipped, gzipped[len(gzipped)-8:len(gzipped)-4]), damaged + "gzip: invalid checksum"},
		{flip(saved, []byte("manifest.json")), damaged + "archive/tar: invalid tar header"},
		{flip(saved, []byte("the layer's")), damaged + `the layer "00/layer.tar" has the digest`},
		{bundletest.Gzip(t, flip(saved, []byte("the layer's"))), damaged + `the layer "00/layer.tar" has the digest`},
		{flip(saved, []byte("amd64")), damaged + "the config"},
		{flip(ociLayout(t, web).tar(t, ""), layer), damaged + `the layer "blobs/`},
		{flip(ociLayout(t, web).tar(t, ""), web.config), damaged + `the config "blobs/`},
		{without(dockerSave(t, web), "00/layer.tar"), `the layer "00/layer.tar" is missing`},
		{without(ociLayout(t, web), blobPath(oci.Digest(layer))), damaged + `the layer "blobs/`},
		{without(ociLayout(t, web), blobPath(web.id())), damaged + "the archive does not hold all"},
		{slices.Concat(saved, saved), damaged + "more follows the end"},
		{[]byte("\xff\xfe0\x000\x00"), "PowerShell"},
		{[]byte("<html>"), other + "it is not a tar file"},
		{bundletest.Gzip(t, []byte("text")), other + "it is not a tar file"},
		{archiveFiles{".dockerenv": nil, "etc/passwd": nil}.tar(t, ""), other + "it is a container's file system, as docker export"},
		{bundletest.Gzip(t, archiveFiles{"web/Chart.yaml": nil}.tar(t, "")), other + "it is a Helm chart"},
		{archiveFiles{"a.tar": saved, "b.tar": saved}.tar(t, ""), other + "it holds other archives"},
		{archiveFiles{"manifest.json": []byte(`{"name": "app"}`)}.tar(t, ""), other + "its manifest.json is not"},
		{ociLayout(t).tar(t, ""), other + "it lists no image"},
	} {
		s.write("bad.tar", string(tc.data))
		for _, s.DryRun = range []bool{false, true} {
			s.fail(tc.want)
		}
	}
	s.wantNoRequests()
	if left := must(os.ReadDir(s.path("cache/scratch")))(t); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestNoOutputReplacesAnArchive(t *testing.T) {
	s := archiveSite(t, "imageArchives: [web.tar.gz]")
	data := bundletest.Gzip(t, dockerSave(t, newSaved(t, "web:1", "amd64", "web")).tar(t, ""))
	path := s.write("web.tar.gz", string(data))
	asBundle := s.Options
	asBundle.Output = path
	asLock := s.Options
	asLock.Lock = path
	asLock.UpdateLock = true
	for want, opts := range map[string]Options{"the bundle would overwrite " + path: asBundle, "choose another --lock": asLock} {
		_, err := Build(t.Context(), opts)
		contains(t, fmt.Sprint(err), want)
	}
	if !bytes.Equal(must(os.ReadFile(path))(t), data) {
		t.Error("the archive was changed")
	}
}
