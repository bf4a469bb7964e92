package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestPathsUnderImages(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"saved:1.0.tar", "images.old/web.tar", "layout/oci-layout"} {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700)
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Skip(err) // A colon, on Windows.
		}
	}
	judge := func(text string) Verdict {
		return validate(filepath.Join(dir, "m.yaml"), []byte(inManifest(fmt.Sprintf("images: [%q]", text))), ClusterOptions{})
	}
	for _, text := range []string{
		"images/web-1.0.0.tar", "web.tar.gz", "web.tgz", "Web.TAR", "web.oci", "a/web.tar.zst", "web.tar.xz", "web.tar.bz2", "release-1.0/web.tar",
		"./web", "../web", "/srv/web", "~/web", `C:\images\web`, "https://files.test/web.tar", "saved:1.0.tar", "images.old/web.tar",
		"oci-archive:web", "docker-archive:web.tar", "oci:images/web:1.0", "oci:layout", "dir:/srv/web",
	} {
		only(t, judge(text).Errors, problemCase{text, 3, "under imageArchives"})
	}
	for _, text := range []string{
		"tar", "oci", "oci:1.0", "team/tar", "team/web.tar:1.0", "web:1.0.tar", "web:v1.oci", "quay.io/team/web.oci", "localhost/web.tar", "oci:5000/web", "web.tar@sha256:" + hash,
	} {
		if v := judge(text); len(v.Errors)+len(v.Warnings) > 0 {
			t.Errorf("%s: %v %v", text, v.Errors, v.Warnings)
		}
	}
	only(t, judge("layout").Warnings, problemCase{"layout", 3, "under imageArchives"})
}

func TestImageArchives(t *testing.T) {
	m, _, err := ParseManifest("m.yaml", []byte(inManifest(`imageArchives: [a.tar, "https://files.test/b.tar", {localPath: c, name: "web:1"}]`)))
	want := []ImageArchive{{LocalPath: "a.tar"}, {URL: "https://files.test/b.tar"}, {LocalPath: "c", Name: "docker.io/library/web:1"}}
	if err != nil || !slices.Equal(m.Spec.ImageArchives, want) {
		t.Errorf("%+v, %v", m, err)
	}
	for entry, want := range map[string]string{
		"{name: web}":                    "needs url or localPath",
		"{localPath: a.tar, name: Web}":  "lower case",
		"{localPath: a.tar, sha256: ab}": "SHA-256",
		"ftp://files.test/a.tar":         "http",
		"docker-archive:a.tar":           `leave out "docker-archive:"`,
	} {
		text := inManifest("imageArchives: [" + entry + "]")
		only(t, validate("m.yaml", []byte(text), ClusterOptions{}).Errors, problemCase{text, 3, want})
	}
}
