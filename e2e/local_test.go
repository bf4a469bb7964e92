//go:build e2e

package e2e

import (
	"testing"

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
}
