//go:build e2e

package e2e

import (
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// testDrift damages a running cluster of a control plane and two workers, and installs again.
func testDrift(t *testing.T, s *scenario) {
	controlPlane, worker := s.Hosts[0], s.Hosts[1]
	earlier := authorities(t, controlPlane)
	repair := func(t *testing.T, planned ...string) {
		t.Helper()
		result := s.install("-y")
		result.Must(t)
		contains(t, "the plan", result.Stdout, planned...)
		s.install("--dry-run").Want(t, 0, nothingToDo)
	}

	t.Run("deleted programs, an edited unit and stopped services", func(t *testing.T) {
		const (
			sums    = "sha256sum /usr/local/bin/kubelet /opt/cni/bin/bridge /etc/systemd/system/containerd.service"
			process = "systemctl show --value -p MainPID containerd"
		)
		before, undamaged := worker.Sh(sums).Must(t), controlPlane.Sh(process).Must(t)
		worker.Sh(`systemctl stop kubelet; rm /usr/local/bin/kubelet /opt/cni/bin/bridge
			sed -i '/^\[Service\]/a Environment=EDITED=yes' /etc/systemd/system/containerd.service
			systemctl daemon-reload; systemctl restart containerd`).Must(t)
		controlPlane.Run("systemctl", "disable", "--now", "registry").Must(t)

		repair(t, "/usr/local/bin/kubelet", "/opt/cni/bin", "containerd.service", "registry.service")
		equal(t, "the files", worker.Sh(sums).Must(t), before)
		lacks(t, "containerd's environment", worker.Sh(`cat "/proc/$(`+process+`)/environ"`).Must(t), "EDITED")
		worker.Run("systemctl", "is-active", "kubelet").Must(t)
		controlPlane.Sh("systemctl is-active registry; systemctl is-enabled registry").Must(t)
		equal(t, "the undamaged containerd", controlPlane.Sh(process).Must(t), undamaged)
	})

	t.Run("a deleted route", func(t *testing.T) {
		pods := s.get(t, "{.spec.podCIDR}", "node", "node1")
		worker.Run("ip", "route", "delete", pods).Must(t)
		repair(t)
		contains(t, "the route", worker.Run("ip", "route", "show", pods).Must(t), "via "+controlPlane.Address)
	})

	t.Run("the API server's static pod deleted", func(t *testing.T) {
		// Its process would drain for a minute, which is not what is tested here.
		controlPlane.Sh(`rm /etc/kubernetes/manifests/kube-apiserver.yaml; sleep 1
			crictl ps -q --name kube-apiserver | xargs -r crictl stop -t 0`).Must(t)
		s.cluster.Kubectl("--request-timeout=3s", "get", "nodes").Want(t, 1)
		repair(t, "kube-apiserver.yaml")
	})

	s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3")
	s.greet(t, "node2", "node1")
	wantAuthorities(t, controlPlane, earlier)
	wantNoReset(t, read(t, installLog))
}
