//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// Where testdata/settings places its files.
const (
	placedModel   = "/opt/app/models/model.bin"
	placedLicence = "/etc/app licence"
)

// buildWithFiles sets the scenario's bundle to one that has a model, and a licence with this text.
func (s *scenario) buildWithFiles(t *testing.T, output, licence string, flags ...string) {
	t.Helper()
	check(t, s.WriteManifest("manifest.yaml", upstream.Manifest{}))
	write(t, "manifest.yaml", read(t, "manifest.yaml")+"  files: [model.bin, {name: licence, localPath: licence.txt}]\n")
	write(t, "model.bin", strings.Repeat("weights\n", 4<<20))
	write(t, "licence.txt", licence)
	s.Build(append(flags, "-m", "manifest.yaml", "-f", "cluster.yaml", "-o", output)...).Must(t)
	s.bundle = lab.Path(output)
}

func wantFiles(t *testing.T, s *scenario) {
	controlPlane, worker := s.Hosts[0], s.Hosts[1]
	describe := func(path string) string { return worker.Run("stat", "-c", "%a %s", path).Must(t) }
	equal(t, "the model", describe(placedModel), "644 33554432")
	equal(t, "the licence", describe(placedLicence), "600 3")
	controlPlane.Run("test", "!", "-e", placedModel).Must(t)

	worker.Sh(`printf W | dd of="$1" conv=notrunc`, placedModel).Must(t)
	s.install("-y").Must(t)
	equal(t, "the repaired model", worker.Run("head", "-1", placedModel).Must(t), "weights")

	// Without its base, a delta cannot supply the model.
	s.buildWithFiles(t, "delta.tar.gz", "v2\n", "--base", s.bundle)
	worker.Run("chmod", "666", placedModel).Must(t)
	s.install("-y").Must(t)
	equal(t, "the model with its mode repaired", describe(placedModel), "644 33554432")
	equal(t, "placed, and as a material", worker.Run("cat", "/root/licences").Must(t), "v1\nv1\nv2\nv2")
	s.install("--dry-run").Want(t, 0, nothingToDo)

	written := read(t, "cluster.yaml")
	defer write(t, "cluster.yaml", written)
	for mistake, want := range map[[2]string]string{
		{"name: model.bin", "name: absent.bin"}:         "the bundle has no file absent.bin",
		{"materials: [licence]", "materials: [absent]"}: "the materials of the preInstall script licensed",
		{"/opt/app/models/", "/opt/app/models"}:         "/opt/app/models is a directory",
	} {
		write(t, "cluster.yaml", strings.Replace(written, mistake[0], mistake[1], 1))
		s.install("-y").Want(t, 4, want)
	}

	write(t, "cluster.yaml", strings.Replace(written, "/opt/app/models/", "/opt/app/moved.bin", 1))
	s.install("-y").Want(t, 4, "--base")
	s.install("-y", "--base", "full.tar.gz").Must(t)
	equal(t, "after a move", worker.Run("find", "/opt/app", "-type", "f").Must(t), "/opt/app/moved.bin")

	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "-y").Must(t)
	equal(t, "the file that was there before", worker.Run("cat", placedLicence).Must(t), "the site's")
	worker.Run("test", "!", "-e", "/opt/app").Must(t)
	controlPlane.Run("test", "!", "-e", placedLicence).Must(t)
}
