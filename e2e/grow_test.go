//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestGrow adds etcd members and a control plane to a cluster of one host, and then loses etcd's data.
func TestGrow(t *testing.T) {
	s := newScenario(t, "", 3, upstream.Kubernetes)
	first, third := s.Hosts[0], s.Hosts[2]
	write(t, "cluster.yaml", withEtcdService(lab.ClusterFile(first)))
	s.build(t, upstream.Manifest{})
	s.mustInstall(t)
	members := func() string { return first.Sh("set -a; . /etc/etcd.env; etcdctl member list").Must(t) }
	wantVoters := func(t *testing.T) {
		equal(t, "voting members", strings.Count(members()+"\n", ", false\n"), 3)
	}

	t.Run("a lone etcd that has lost its data is not started empty", func(t *testing.T) {
		first.Sh("systemctl stop etcd; mv /var/lib/etcd/member /root/member").Must(t)
		s.install("-y").Want(t, 4, "etcd's data is gone")
		first.Sh("mv /root/member /var/lib/etcd/member; systemctl start etcd").Must(t)
	})
	t.Run("etcd's folder cannot change", func(t *testing.T) {
		write(t, "moved.yaml", strings.Replace(read(t, "cluster.yaml"), "type: kubekey", "type: kubekey, dataDir: /data/etcd", 1))
		s.Kkbundle("install", "-a", s.bundle, "-f", "moved.yaml", "-y").Want(t, 4, "/data/etcd", "cannot become")
	})

	require(t, "new hosts join", func(t *testing.T) {
		const started = "pidof etcd kubelet containerd"
		before := first.Sh(started).Must(t)
		write(t, "cluster.yaml", strings.NewReplacer("control-plane: [node1]", "control-plane: [node1, node2]", "etcd: [node1]", "etcd: [node1, node2, node3]").
			Replace(withEtcdService(lab.ClusterFile(s.Hosts...))))
		s.install("--dry-run").Want(t, 0, "learner", "--etcd-servers")
		s.mustInstall(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3")
		wantVoters(t)
		equal(t, "the first host's processes", first.Sh(started).Must(t), before)
		s.greet(t, "node3", "node2")
	})
	t.Run("a member that has lost its data joins again", func(t *testing.T) {
		before := members()
		third.Sh("systemctl stop etcd; rm -r /var/lib/etcd/member").Must(t)
		s.mustInstall(t)
		wantVoters(t)
		if members() == before {
			t.Error("the member kept its identity")
		}
	})
}
