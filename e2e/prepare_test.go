//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestPrepare prepares hosts ahead of an install, and counts what that sends over the operator's link.
func TestPrepare(t *testing.T) {
	const missed = "could not be fetched from node1"
	s := newScenario(t, "", 4, upstream.Kubernetes)
	s.build(t, upstream.Manifest{})
	bundle, err := os.Stat(s.bundle)
	check(t, err)
	prepare := func(t *testing.T, flags ...string) (output string, sent int64) {
		before, err := s.Sent()
		check(t, err)
		result := s.install(append(flags, "--prepare-only", "-y")...)
		result.Want(t, 0, "prepared")
		after, err := s.Sent()
		check(t, err)
		t.Logf("%d MB were sent, of a bundle of %d MB", (after-before)/1e6, bundle.Size()/1e6)
		return strings.Join(strings.Fields(result.Output()), " "), after - before
	}

	write(t, "cluster.yaml", lab.ClusterFile(s.Hosts[:3]...))
	require(t, "three hosts cost about one bundle", func(t *testing.T) {
		output, sent := prepare(t, "--parallel=2")
		lacks(t, "the output", output, missed)
		if sent > bundle.Size()*12/10 { // The agent goes uncompressed.
			t.Errorf("%d bytes were sent, and the bundle has %d", sent, bundle.Size())
		}
		for _, h := range s.Hosts[:3] {
			h.Sh(`test -z "$(ls -A /var/tmp | grep kkbundle)$(ss -Hltn sport = :5444)$(pidof kubelet etcd)"; crictl images | grep kube-proxy`).Must(t)
		}
		s.install("--prepare-only", "--dry-run").Want(t, 0, nothingToDo)
	})

	write(t, "cluster.yaml", lab.ClusterFile(s.Hosts...))
	t.Run("a host that cannot fetch is sent its files, after a kill too", func(t *testing.T) {
		s.Hosts[0].Sh("iptables -A INPUT -p tcp --dport 5444 -j DROP").Must(t)
		s.Hosts[1].Run("rm", "/usr/local/bin/kubeadm", "/usr/local/bin/kubelet").Must(t)
		killed := s.StartKkbundle(lab.Command{Args: append(s.installArgs(), "--prepare-only")})
		check(t, killed.WaitFor("node4: runtime: "))
		killed.Kill()
		s.Hosts[1].Run("rm", "-f", "/usr/local/bin/kubelet").Must(t)
		output, _ := prepare(t)
		contains(t, "the output", output, missed, "5444/tcp")
	})

	t.Run("the install that follows sends no program and pulls no image", func(t *testing.T) {
		result := s.install("-y")
		result.Must(t)
		lacks(t, "the output", result.Output(), ": pull: ", ": push: ", ": packages: ", "install kubelet", "install containerd")
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3", "node4")
		s.install("--dry-run").Want(t, 0, nothingToDo)
	})
}
