//go:build e2e

package e2e

import (
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

const readyAddons = `  addons:
  - {name: web, namespace: shop, sources: {chart: {name: greeter, repo: "` + upstream.ChartRepository + `", version: 1.0.0}}}
`

// TestReady has addons and pods that do not work, of which neither install nor status may say that they do.
func TestReady(t *testing.T) {
	s := newScenario(t, "ready", 2, upstream.Kubernetes)
	clusterFile := lab.ClusterFile(s.Hosts...) + readyAddons
	write(t, "cluster.yaml", clusterFile)
	s.build(t, upstream.Manifest{}, "cluster.yaml")
	s.mustInstall(t)
	equal(t, "ready pods", s.get(t, "{.status.readyReplicas}", "-n", "shop", "deployment/web"), "1")
	status := func() lab.Result { return s.Kkbundle("status", "-f", "cluster.yaml") }
	withYAML := func(yaml string) {
		write(t, "cluster.yaml", clusterFile+"  - {name: extra, sources: {yaml: {"+yaml+"}}}\n")
	}
	helm := func(args ...string) {
		s.Hosts[0].Run(append([]string{"helm", "--kubeconfig", "/etc/kubernetes/admin.conf", "-n", "shop"}, args...)...).Must(t)
	}

	for file, reason := range map[string]string{"crash.yaml": "CrashLoopBackOff", "volume.yaml": "unbound immediate PersistentVolumeClaims"} {
		t.Run(reason, func(t *testing.T) {
			withYAML("path: [" + file + "]")
			if file == "volume.yaml" {
				s.install("-y").Want(t, 4, "asks for the default StorageClass")
			}
			run := s.StartKkbundle(lab.Command{Args: []string{"install", "-a", s.bundle, "-f", "cluster.yaml", "-y", "--ignore-check=storage"}})
			check(t, run.WaitFor(reason))
			run.Kill()
			status().Want(t, 1, "extra")
			s.install("--dry-run").Want(t, 0, "wait for addon extra")

			withYAML("path: [" + file + "], wait: false")
			s.mustInstall(t)
			status().Want(t, 0, "warning")
			s.cluster.Kubectl("delete", "-f", file).Must(t)
		})
	}
	t.Run("a Job that fails ends the run with its log, and runs again once deleted", func(t *testing.T) {
		withYAML("path: [job.yaml]")
		for range 2 {
			s.install("-y").Want(t, 1, "job/migrate has failed", "no such table: orders")
			s.cluster.Kubectl("delete", "-f", "job.yaml").Must(t)
		}
	})
	write(t, "cluster.yaml", clusterFile)
	s.mustInstall(t)

	t.Run("a release that was changed by hand is put back", func(t *testing.T) {
		helm("rollback", "web", "1")
		status().Want(t, 0, "made by other means")
		s.install("--dry-run").Want(t, 0, "in place of its revision 2")
		s.mustInstall(t)
		helm("uninstall", "web")
		status().Want(t, 1, "there is no release web in shop")
		s.mustInstall(t)
	})
	t.Run("an older chart is refused", func(t *testing.T) {
		check(t, s.Hosts[0].WriteFile("/root/greeter/Chart.yaml", "{apiVersion: v2, name: greeter, version: 1.1.0}", 0o644))
		helm("upgrade", "web", "/root/greeter")
		s.install("-y").Want(t, 4, "runs 1.1.0 of its chart", "--allow-downgrade")
		s.install("-y", "--allow-downgrade").Must(t)
	})
	t.Run("a pod on another network", func(t *testing.T) {
		const file = "/etc/cni/net.d/05-podman.conflist"
		check(t, s.Hosts[1].WriteFile(file, read(t, "podman.conflist"), 0o644))
		s.install("-y").Want(t, 4, "cni-config", file)
		s.cluster.Kubectl("delete", "pods", "-n", "shop", "--all").Must(t)
		s.await(t, "10.88.0.2", "{.items[*].status.podIP}", "pods", "-n", "shop")
		status().Want(t, 1, "10.88.0.2, outside the node's pod CIDR")
	})
}
