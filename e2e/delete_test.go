//go:build e2e

package e2e

import (
	"strings"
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
		iptables -N KUBE-ROUTER-INPUT
		iptables -N CNI-FORWARD
		iptables -N cali-theirs
		ip link add theirs0 type bridge
		ip link add calibrate0 type bridge
		ip route add 10.233.127.0/24 dev eth0
		ip route add 10.99.0.0/24 dev eth0`
	showNetwork = "iptables-save; ip -brief link; ip route"
)

// laterFiles are someone else's too, and appear in the cluster's own folders while it runs.
var laterFiles = map[string]string{
	"/etc/kubernetes/encryption.yaml":       "theirs\n",
	"/etc/kubernetes/pki/.theirs.key":       "theirs\n",
	"/etc/kubernetes/manifests/.theirs.yml": "theirs\n",
	"/etc/cni/net.d/87-podman.theirs":       "theirs\n",
	"/opt/cni/bin/dnsname":                  "theirs\n",
	"/var/lib/cni/networks/podman/lease":    "theirs\n",
	"/srv/volume/data":                      "theirs\n",
}

// plantLater gives a running node foreign rules, links and files, and a volume that is mounted as a pod's would be.
func plantLater(t *testing.T, h *lab.Host) {
	t.Helper()
	for path, content := range laterFiles {
		check(t, h.WriteFile(path, content, 0o644))
	}
	h.Sh(plantNetwork + "\nmkdir -p /var/lib/kubelet/plugins/theirs; mount --bind /srv/volume /var/lib/kubelet/plugins/theirs").Must(t)
}

// testDelete deletes the scenario's cluster from hosts that were given plantFiles before the install.
func testDelete(t *testing.T, s *scenario) {
	for _, h := range s.Hosts {
		plantLater(t, h)
	}
	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml").Want(t, 2)
	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "--dry-run").Must(t)
	s.greet(t, "node2", "node3")

	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "-y").Must(t)
	for _, h := range s.Hosts {
		wantCleaned(t, h)
		// A new install would take this route for a clash with the pods' range.
		h.Run("ip", "route", "delete", "10.233.127.0/24").Must(t)
	}
	unchanged(t, s.Hosts, func() { s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "-y").Must(t) })
}

// wantCleaned checks that a host has all of plantFiles and plantLater, and nothing of the cluster.
func wantCleaned(t *testing.T, h *lab.Host) {
	t.Helper()
	for _, planted := range []map[string]string{foreignFiles, laterFiles} {
		for path, content := range planted {
			equal(t, h.Name+":"+path, h.Run("cat", path).Output(), content)
		}
	}
	network := h.Sh(showNetwork).Must(t)
	theirs := []string{
		"-A INPUT -j THEIRS", "--dport 9999 -j DROP", "-s 10.99.0.0/24 -j MASQUERADE", "KUBE-ROUTER-INPUT", "CNI-FORWARD", "cali-theirs",
		"theirs0", "calibrate0", "10.99.0.0/24 dev eth0", "10.233.127.0/24 dev eth0",
	}
	contains(t, h.Name+"'s network", network, theirs...)
	for _, text := range theirs {
		network = strings.ReplaceAll(network, text, "")
	}
	lacks(t, h.Name+"'s network", network, "KUBE-", "KKBUNDLE", "CNI-", "cni0", "10.233.")
	wantNoCluster(t, h)
}

func wantNoCluster(t *testing.T, h *lab.Host) {
	t.Helper()
	lacks(t, h.Name+"'s processes", h.Run("ps", "-eo", "comm").Must(t), "kube", "etcd", "containerd", "coredns", "pause", "httpd", "kkbundle")
	lacks(t, h.Name+"'s units", h.Run("systemctl", "list-unit-files").Must(t), "kubelet", "containerd", "etcd", "kkbundle")
	left := h.Run("sh", "-c", `ls -d /etc/kubernetes/*.conf /etc/kubernetes/pki/* /etc/kubernetes/manifests/* /etc/cni/net.d/*.conflist /root/.kube/config \
		/var/lib/etcd/member /etc/ssl/etcd/ssl/* /var/lib/kubelet/pods /usr/local/bin/kubeadm /usr/local/bin/kubelet /opt/cni/bin/bridge /var/lib/kkbundle/state.json`)
	equal(t, "left on "+h.Name, left.Stdout, "")
}
