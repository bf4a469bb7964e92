//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestCore is the life of one cluster: a control plane and two workers, with containerd and the bridge network.
func TestCore(t *testing.T) {
	s := newScenario(t, "core", 3, upstream.Kubernetes)
	s.build(t, upstream.Manifest{})
	s.Kkbundle("verify", "-a", s.bundle, "-f", "cluster.yaml").Must(t)
	for _, h := range s.Hosts {
		plantFiles(t, h)
	}

	t.Run("a dry run changes nothing", func(t *testing.T) {
		unchanged(t, s.Hosts, func() {
			result := s.install("--dry-run")
			result.Want(t, 0, "node1", "node2", "node3")
			lacks(t, "the plan", result.Output(), nothingToDo)
		})
	})
	t.Run("nothing changes without consent", func(t *testing.T) {
		unchanged(t, s.Hosts, func() { s.install().Want(t, 2) })
	})
	t.Run("nothing changes if the bundle lacks something", func(t *testing.T) {
		write(t, "other.yaml", strings.Replace(read(t, "cluster.yaml"), "v1.34.3", "v1.33.4", 1))
		unchanged(t, s.Hosts, func() { s.Kkbundle("install", "-a", s.bundle, "-f", "other.yaml", "-y").Want(t, 4, "1.33.4") })
	})

	require(t, "install", func(t *testing.T) {
		s.install("-y").Must(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3")
		s.wantImagesFrom(t, embeddedRegistry+"/")
	})
	t.Run("the kubeconfig is private", func(t *testing.T) {
		info, err := os.Stat(lab.Path("kubeconfig-lab"))
		check(t, err)
		equal(t, "mode", info.Mode(), 0o600)
		lacks(t, "the kubeconfig", read(t, "kubeconfig-lab"), "insecure-skip-tls-verify")
	})
	t.Run("labels and taints", func(t *testing.T) { wantLabelsAndTaints(t, s) })
	require(t, "a pod reaches a Service on another host by name", func(t *testing.T) { s.greet(t, "node2", "node3") })
	t.Run("an address that kube-proxy does not know is refused, not left hanging", func(t *testing.T) {
		_, err := s.cluster.InPod("node2", "Connection refused", "busybox", "sh", "-c", "busybox timeout 5 wget -qO- http://10.233.63.254 2>&1; true")
		check(t, err)
	})
	t.Run("an unchanged Docker Hub name runs offline", func(t *testing.T) {
		equal(t, "image", s.get(t, "{.items[0].spec.containers[0].image} {.items[0].status.phase}", "pods", "-l", "app=on-node2"),
			"docker.io/library/busybox:1 Running")
	})
	t.Run("a second run finds nothing to do", func(t *testing.T) {
		const started = "systemctl show -p MainPID containerd kubelet; pidof kube-apiserver etcd"
		before := s.Hosts[0].Sh(started).Must(t)
		s.install("--dry-run").Want(t, 0, nothingToDo)
		s.install("-y").Want(t, 0, nothingToDo)
		equal(t, "processes", s.Hosts[0].Sh(started).Must(t), before)
	})

	require(t, "the cluster comes back after a power cut", func(t *testing.T) {
		s.restartAll(t)
		s.greet(t, "node2", "node3")
		// The control plane has never pulled this pod's image, so the registry is back too.
		s.greet(t, "node3", "node1")
	})

	require(t, "delete cluster removes what was installed, and only that", func(t *testing.T) { testDelete(t, s) })
	t.Run("a new install works", func(t *testing.T) {
		s.mustInstall(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3")
		s.cluster.Kubectl("get", "service", "on-node2").Want(t, 1, "NotFound")
		s.greet(t, "node3", "node2")
	})
}

func wantLabelsAndTaints(t *testing.T, s *scenario) {
	labelled := func(selector string) string { return s.get(t, "{.items[*].metadata.name}", "nodes", "-l", selector) }
	equal(t, "the rack", labelled("example.com/rack=r2"), "node2")
	equal(t, "workers", labelled("node-role.kubernetes.io/worker"), "node2 node3")
	for node, want := range map[string]string{
		"node1": "node-role.kubernetes.io/control-plane=:NoSchedule",
		"node2": "",
		"node3": "dedicated=batch:NoSchedule",
	} {
		s.await(t, want, "{range .spec.taints[*]}{.key}={.value}:{.effect} {end}", "node", node)
	}
}
