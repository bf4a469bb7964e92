//go:build e2e

package e2e

import (
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestLocal has nothing but the bundle and one machine, which becomes the cluster.
func TestLocal(t *testing.T) {
	s := newScenario(t, "", 1, upstream.Kubernetes)
	s.build(t, upstream.Manifest{})
	h := s.Hosts[0]
	check(t, h.Copy(s.bundle, "/root/bundle.tar.gz"))
	h.Sh("systemctl stop ssh; tar xzf bundle.tar.gz --occurrence=1 bin/linux-amd64/kkbundle").Must(t)
	kkbundle := func(args ...string) lab.Result {
		return h.Start(lab.Command{Args: append([]string{"bin/linux-amd64/kkbundle"}, args...), Echo: true}).Wait()
	}
	kkbundle("verify").Must(t)

	require(t, "a Cluster file in the folder is not passed over", func(t *testing.T) {
		check(t, h.WriteFile("/root/cluster.yaml", lab.ClusterFile(h), 0o600))
		kkbundle("install", "-y").Want(t, 2, "--local")
		h.Sh("rm cluster.yaml; test ! -e /etc/kubernetes").Must(t)
	})

	keys := h.Run("cat", ".ssh/authorized_keys").Must(t)
	kkbundle("install", "-y").Must(t)
	kkbundle("install", "--dry-run").Want(t, 0, nothingToDo)
	lacks(t, "the report", kkbundle("status").Must(t), "not checked", "warning")
	equal(t, "authorized_keys", h.Run("cat", ".ssh/authorized_keys").Must(t), keys)
	equal(t, "the kubeconfig's mode", h.Sh("stat -c %a kubeconfig-*").Must(t), "600")

	write(t, "kubeconfig-lab", h.Sh("cat kubeconfig-*").Must(t))
	s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1")
	s.await(t, "", "{.spec.taints}", "node", "node1")
	s.greet(t, "node1", "node1")

	require(t, "it moves", func(t *testing.T) {
		s.cluster.Kubectl("create", "secret", "generic", "kept", "--from-literal=text="+keptSecret).Must(t)
		check(t, h.Renumber(lab.OtherSubnet+"50"))
		check(t, h.Restart())
		kkbundle("status").Want(t, 1, "run 'kkbundle move'")
		kkbundle("install", "--dry-run").Want(t, 4, "run 'kkbundle move'")
		start := time.Now()
		kkbundle("move", "-y").Must(t)
		t.Logf("time to a working cluster: %s", time.Since(start).Round(time.Second))
		write(t, "kubeconfig-lab", h.Sh("cat kubeconfig-*").Must(t))
		s.wantSecret(t, "default")
		s.greet(t, "node1", "node1")
		s.wantNoTrace(t, "10.77.0.")
		kkbundle("install", "--dry-run").Want(t, 0, nothingToDo)
		kkbundle("status").Must(t)
	})
	t.Run("it loses etcd's data, and is restored in place", func(t *testing.T) {
		h.Sh("systemctl start backup-etcd; systemctl stop etcd; rm -r /var/lib/etcd/member").Must(t)
		kkbundle("install", "-y").Want(t, 4, "restore --in-place")
		kkbundle("restore", "--in-place", "-y").Must(t)
		s.wantSecret(t, "default")
		kkbundle("install", "--dry-run").Want(t, 0, nothingToDo)
		kkbundle("status").Must(t)
	})
}
