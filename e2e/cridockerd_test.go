//go:build e2e

package e2e

import (
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestPartsCRIDockerd runs a Kubernetes that has no dockershim on Docker, from the install to delete cluster.
func TestPartsCRIDockerd(t *testing.T) {
	needParts(t, "https://github.com/Mirantis/cri-dockerd/releases/download/v0.3.21/cri-dockerd-0.3.21.amd64.tgz")
	s := newScenario(t, "", 2, upstream.Kubernetes)
	write(t, "cluster.yaml", lab.ClusterFile(s.Hosts...)+"  kubernetes: {containerManager: docker}\n")
	s.build(t, upstream.Manifest{Runtime: upstream.WithDocker}, "cluster.yaml")
	for _, h := range s.Hosts {
		plantFiles(t, h)
	}
	s.mustInstall(t)
	s.wantNodes(t, upstream.Kubernetes, upstream.WithDocker, "node1", "node2")
	s.wantImagesFrom(t, embeddedRegistry+"/")

	require(t, "kubectl exec works, and a pod reaches a Service on another host by name", func(t *testing.T) { s.greet(t, "node2", "node1") })
	t.Run("kubectl logs works", func(t *testing.T) {
		s.cluster.Kubectl("run", "speaker", "--image", s.cluster.Image, "--restart=Never", "--", "sh", "-c", "echo said in a pod").Must(t)
		s.await(t, "Succeeded", "{.status.phase}", "pod", "speaker")
		equal(t, "the log", s.cluster.Kubectl("logs", "speaker").Must(t), "said in a pod")
	})
	t.Run("a second install finds nothing to do", func(t *testing.T) {
		const started = "systemctl show -p MainPID docker cri-docker kubelet"
		before := s.Hosts[1].Sh(started).Must(t)
		s.install("-y").Want(t, 0, nothingToDo)
		equal(t, "processes", s.Hosts[1].Sh(started).Must(t), before)
	})
	require(t, "the cluster comes back after a restart", func(t *testing.T) {
		s.restartAll(t)
		s.greet(t, "node1", "node2")
	})
	t.Run("delete cluster removes Docker too", func(t *testing.T) {
		for _, h := range s.Hosts {
			plantLater(t, h)
		}
		s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "-y").Must(t)
		for _, h := range s.Hosts {
			wantCleaned(t, h)
			lacks(t, h.Name+"'s processes and units", h.Sh("ps -eo comm; systemctl list-unit-files").Must(t), "docker")
			left := h.Run("sh", "-c", "ls -d /usr/bin/*docker* /etc/docker/daemon.json /var/lib/docker/* /var/lib/cri-dockerd")
			equal(t, "left on "+h.Name, left.Stdout, "/var/lib/docker/volumes\n") // They can hold a user's data.
		}
	})
}
