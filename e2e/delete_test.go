//go:build e2e

package e2e

import (
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
)

// foreignFiles belong to someone else, and lie in or beside the folders that an install writes to.
var foreignFiles = map[string]string{
	"/etc/hosts":                          "127.0.0.1 localhost\n10.77.0.200 theirs.lab.test\n",
	"/etc/sysctl.d/50-theirs.conf":        "net.ipv4.ip_default_ttl = 63\n",
	"/etc/systemd/system/theirs.service":  "[Service]\nExecStart=/bin/true\n",
	"/etc/containerd/certs.d/theirs/note": "theirs\n",
	"/usr/local/bin/theirs":               "theirs\n",
	"/usr/local/bin/kubectl":              "their kubectl, which is replaced and must come back\n",
	"/opt/cni/bin/theirs":                 "theirs\n",
	"/var/openebs/local/theirs/data":      "theirs\n",
}

func plantFiles(t *testing.T, h *lab.Host) {
	t.Helper()
	for path, content := range foreignFiles {
		check(t, h.WriteFile(path, content, 0o644))
	}
}

// A bare host has no iptables, so these are planted on a running cluster.
const (
	plantNetwork = `iptables -N THEIRS
		iptables -A THEIRS -p tcp --dport 9999 -j DROP
		iptables -A INPUT -j THEIRS
		iptables -t nat -A POSTROUTING -s 10.99.0.0/24 -j MASQUERADE
		ip link add theirs0 type bridge
		ip route add 10.99.0.0/24 dev eth0`
	showNetwork = "iptables-save; ip -brief link; ip route"
)

// testDelete deletes the scenario's cluster from hosts that were given plantFiles before the install.
func testDelete(t *testing.T, s *scenario) {
	for _, h := range s.Hosts {
		h.Sh(plantNetwork).Must(t)
	}
	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml").Want(t, 2)
	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "--dry-run").Must(t)
	s.greet(t, "node2", "node3")

	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "-y").Must(t)
	for _, h := range s.Hosts {
		for path, content := range foreignFiles {
			equal(t, h.Name+":"+path, h.Run("cat", path).Output(), content)
		}
		network := h.Sh(showNetwork).Must(t)
		contains(t, h.Name+"'s network", network,
			"-A INPUT -j THEIRS", "--dport 9999 -j DROP", "-s 10.99.0.0/24 -j MASQUERADE", "theirs0", "10.99.0.0/24 dev eth0")
		lacks(t, h.Name+"'s network", network, "KUBE-", "CNI-", "cni0", "10.233.")

		lacks(t, h.Name+"'s processes", h.Run("ps", "-eo", "comm").Must(t), "kube", "etcd", "containerd", "coredns", "pause", "httpd", "kkbundle")
		lacks(t, h.Name+"'s units", h.Run("systemctl", "list-unit-files").Must(t), "kubelet", "containerd", "kkbundle")
		left := h.Run("sh", "-c", `ls -d /etc/kubernetes/*.conf /etc/kubernetes/pki/* /etc/kubernetes/manifests/* /etc/cni/net.d/* /root/.kube/config \
			/var/lib/etcd/member /var/lib/kubelet/pods /usr/local/bin/kubeadm /usr/local/bin/kubelet /opt/cni/bin/bridge /var/lib/kkbundle/state.json`)
		equal(t, "left on "+h.Name, left.Stdout, "")
	}
	unchanged(t, s.Hosts, func() { s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "-y").Must(t) })
}
