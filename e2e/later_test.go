//go:build e2e

package e2e

import (
	"encoding/json"
	"io"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
)

// shellBundle writes a bundle of copies of Busybox, each with its own reference in the variable IMAGE.
func (s *scenario) shellBundle(t *testing.T, name string, references ...string) string {
	t.Helper()
	from := bundletest.Open(t, s.bundle, artifact.OpenOptions{})
	graph, err := from.Graph(bundletest.FindImage(from, upstream.Busybox))
	check(t, err)
	content := func(d ocispec.Descriptor) []byte {
		blob, err := from.OpenBlob(string(d.Digest))
		check(t, err)
		defer blob.Close()
		data, err := io.ReadAll(blob)
		check(t, err)
		return data
	}
	b := bundletest.New(t)
	manifest := graph.Manifests[0].Manifest
	for _, layer := range manifest.Layers {
		b.Blob(layer.MediaType, content(layer))
	}
	var config ocispec.Image
	check(t, json.Unmarshal(content(manifest.Config), &config))
	for _, reference := range references {
		own := config
		own.Config.Env = append([]string{"IMAGE=" + reference}, config.Config.Env...)
		data, err := json.Marshal(own)
		check(t, err)
		manifest.Config = b.Blob(manifest.Config.MediaType, data)
		b.Name(artifact.Image{Reference: reference, Platforms: []string{"linux/amd64"}}, b.Manifest(manifest.MediaType, manifest))
	}
	b.WriteFile(lab.Path(name))
	return name
}

// testLaterImages pushes images of one path from registries that the first bundle did not use. The Cluster file may name other.example.
func testLaterImages(t *testing.T, s *scenario, node *lab.Host, registry string) {
	const (
		certs     = "/etc/containerd/certs.d"
		sitesFile = "[host.\"https://mirror.site.example\"]\n"
	)
	images := map[string]string{"ghcr": "ghcr.io/acme/web:1", "port": "registry.acme.example:5000/acme/web:1", "listed": "other.example/acme/web:1"}
	bundle := s.shellBundle(t, "later.tar.gz", images["ghcr"])
	push := func(bundle string) lab.Result { return s.Kkbundle("push", "-a", bundle, "-f", "cluster.yaml") }

	// An earlier release wrote no default.
	node.Run("rm", "-r", certs+"/_default").Must(t)
	push(bundle).Want(t, 0, "pods must name ghcr.io/acme/web:1 as "+registry+"/acme/web:1", "'kkbundle install' once")
	pid := node.Run("systemctl", "show", "--property=MainPID", "containerd").Must(t)
	s.install("-y").Want(t, 0, certs+"/_default/hosts.toml")
	s.install("--dry-run").Want(t, 0, nothingToDo)
	equal(t, "containerd", node.Run("systemctl", "show", "--property=MainPID", "containerd").Must(t), pid)

	for _, name := range []string{"port", "listed"} {
		lacks(t, "the output", push(s.shellBundle(t, name+".tar.gz", images[name])).Must(t), "pods must name")
	}
	for name, image := range images {
		s.wantNewPod(t, name, node.Name, image)
		equal(t, "the image", s.cluster.Kubectl("exec", name, "--", "sh", "-c", "echo $IMAGE").Must(t), image)
	}
	node.Run("crictl", "pull", "unpushed.example/acme/web:1").Want(t, 1)

	// The site's own registry has that path too, and no directory.
	const sites = "localhost:5001/acme/web:1"
	check(t, node.Copy(lab.Path(s.shellBundle(t, "sites.tar.gz", sites)), "/root/sites.tar.gz"))
	server := node.Start(lab.Command{Args: []string{"/usr/local/bin/kkbundle", "serve", "-a", "/root/sites.tar.gz", "--listen", "127.0.0.1:5001"}})
	defer server.Kill()
	check(t, server.WaitFor("127.0.0.1:5001"))
	s.wantNewPod(t, "sites", node.Name, sites)
	equal(t, "the site's image", s.cluster.Kubectl("exec", "sites", "--", "sh", "-c", "echo $IMAGE").Must(t), sites)

	check(t, node.WriteFile(certs+"/site.example/hosts.toml", sitesFile, 0o644))
	push(s.shellBundle(t, "theirs.tar.gz", "site.example/app:1")).Want(t, 0, "as "+registry+"/library/app:1", certs+"/site.example is the site's own")
	s.install("--dry-run").Want(t, 0, nothingToDo)
}
