//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestCarrying makes two trips: a signed bundle in parts, and then a signed delta with one more image.
func TestCarrying(t *testing.T) {
	const first, delta = "first.tar.gz.001", "delta.tar.gz"
	s := newScenario(t, "", 2, upstream.Kubernetes)
	write(t, "cluster.yaml", lab.ClusterFile(s.Hosts[0]))
	trusting := func(bundle string, flags ...string) lab.Result {
		s.bundle = bundle
		return s.install(append([]string{"--pubkey", "site.pub"}, flags...)...)
	}

	require(t, "build", func(t *testing.T) {
		for _, name := range []string{"site", "stranger"} {
			s.Kkbundle("keygen", "-o", name, "--no-password").Must(t)
		}
		check(t, s.WriteManifest("first.yaml", upstream.Manifest{}))
		s.Build("-m", "first.yaml", "-o", "first.tar.gz", "--sign-key", "site.key", "--split", "100MB").Must(t)
		parts, err := filepath.Glob(lab.Path("first.tar.gz.0??"))
		check(t, err)
		if len(parts) < 3 {
			t.Fatalf("want three parts or more, got %q", parts)
		}
		check(t, s.WriteManifest("second.yaml", upstream.Manifest{Images: []string{upstream.HAProxy}}))
		s.Build("-m", "second.yaml", "-o", delta, "--sign-key", "site.key", "--base", first).Must(t)
		info, err := os.Stat(lab.Path(delta))
		check(t, err)
		if info.Size() > 1_000_000 {
			t.Errorf("the delta has %d bytes, for an image with no new layer", info.Size())
		}
	})

	t.Run("nothing is changed by a bundle that cannot be trusted", func(t *testing.T) {
		unsigned, err := s.Bundle(upstream.Manifest{})
		check(t, err)
		unchanged(t, s.Hosts, func() {
			trusting(unsigned, "-y").Want(t, 3)
			s.Kkbundle("install", "-a", first, "-f", "cluster.yaml", "--pubkey", "stranger.pub", "-y").Want(t, 3)
		})
	})
	require(t, "a missing part is named", func(t *testing.T) {
		const part = "first.tar.gz.002"
		check(t, os.Rename(lab.Path(part), lab.Path("left-behind")))
		unchanged(t, s.Hosts, func() { trusting(first, "-y").Want(t, 3, part) })
		check(t, os.Rename(lab.Path("left-behind"), lab.Path(part)))
	})

	pull := func() lab.Result { return s.Hosts[0].Run("crictl", "pull", upstream.HAProxy) }
	require(t, "the parts install in place", func(t *testing.T) {
		trusting(first, "-y").Must(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1")
		pull().Want(t, 1)
	})
	t.Run("the delta alone is enough for hosts that have the rest", func(t *testing.T) {
		trusting(delta, "-y").Must(t)
		pull().Must(t)
		trusting(delta, "--dry-run").Want(t, 0, nothingToDo)
	})
	t.Run("a new host needs the base too", func(t *testing.T) {
		write(t, "cluster.yaml", lab.ClusterFile(s.Hosts...))
		unchanged(t, s.Hosts[1:], func() { trusting(delta, "-y").Want(t, 4, "--base") })
		trusting(delta, "--base", first, "-y").Must(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2")
		s.greet(t, "node2", "node1")
	})
}
