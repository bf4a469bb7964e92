package upstream

import (
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func giveParts(t *testing.T) Parts {
	t.Helper()
	t.Setenv(PartsVariable, t.TempDir())
	return GivenParts()
}

func saveImage(t *testing.T, file, reference string) {
	t.Helper()
	tag, err := name.NewTag(reference)
	must(t, err)
	must(t, emptyDir(filepath.Dir(file)))
	must(t, tarball.WriteToFile(file, tag, empty.Image))
}

func TestMissingParts(t *testing.T) {
	parts := giveParts(t)
	saveImage(t, parts.File("images/node.tar"), "calico/node:v3.23.5")
	must(t, writeFile(parts.File("www/example.com/a.yaml"), "", 0o644))
	must(t, writeFile(parts.File("bin/kk"), "", 0o755))

	absent := []string{"docker.io/calico/node:v3.31.7", "https://example.com/b.yaml", "bin/other"}
	got, err := parts.Missing(append([]string{"docker.io/calico/node:v3.23.5", "https://example.com/a.yaml", "bin/kk"}, absent...)...)
	must(t, err)
	if !slices.Equal(got, absent) {
		t.Errorf("got %q, want %q", got, absent)
	}

	must(t, writeFile(parts.File("images/broken.tar"), "no archive", 0o644))
	if _, err := parts.Missing(); err == nil || !strings.Contains(err.Error(), "broken.tar") {
		t.Errorf("got %v, want an error that names broken.tar", err)
	}
}

func TestManifestChangesWithTheParts(t *testing.T) {
	parts := giveParts(t)
	seen := []string{Manifest{}.YAML()}
	for _, file := range []string{"images/node.tar", "www/example.com/a.yaml"} {
		for _, content := range []string{"old", "newer"} {
			must(t, writeFile(parts.File(file), content, 0o644))
			yaml := Manifest{}.YAML()
			if slices.Contains(seen, yaml) {
				t.Errorf("writing %q to %s left the Manifest as it was", content, file)
			}
			seen = append(seen, yaml)
		}
	}
}

func TestDownloadsPreferTheParts(t *testing.T) {
	parts := giveParts(t)
	cache := &Cache{dir: t.TempDir()}
	must(t, writeFile(cache.File("https://example.com/one"), "cached", 0o644))
	must(t, writeFile(cache.File("https://example.com/both"), "cached", 0o644))
	must(t, writeFile(parts.File("https://example.com/both"), "given", 0o644))
	for path, want := range map[string]string{"/example.com/one": "cached", "/example.com/both": "given"} {
		file, err := downloads{cache}.Open(path)
		must(t, err)
		got, err := io.ReadAll(file)
		file.Close()
		must(t, err)
		if string(got) != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}
