//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestPartsFlannel is the life of a cluster with flannel's VXLAN beside haproxy, and then of one with host-gw and nftables.
func TestPartsFlannel(t *testing.T) {
	needParts(t, "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3", "https://github.com/flannel-io/flannel/releases/download/v0.28.9/kube-flannel.yml")
	s := newScenario(t, "", 3, upstream.Kubernetes)
	writeCluster := func(hosts []*lab.Host, backend, rest string) {
		write(t, "cluster.yaml", strings.Replace(lab.ClusterFile(hosts...), "plugin: bridge", "plugin: flannel, flannel: {backendMode: "+backend+"}", 1)+rest)
	}
	const balanced = "  controlPlaneEndpoint: {internalLoadbalancer: haproxy}\n" // Its health port is flannel's too.
	s.build(t, upstream.Manifest{Images: []string{upstream.Flannel, upstream.HAProxy}})

	require(t, "pods talk across hosts", func(t *testing.T) {
		writeCluster(s.Hosts[:2], "vxlan", balanced)
		s.mustInstall(t)
		s.greet(t, "node1", "node2")
		contains(t, "the way to node1's pods", s.Hosts[1].Run("ip", "route", "get", "10.233.64.1").Must(t), "dev flannel.1")
	})
	require(t, "a node is added", func(t *testing.T) {
		writeCluster(s.Hosts, "vxlan", balanced)
		s.mustInstall(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3")
		s.greet(t, "node3", "node2")
	})
	require(t, "the network comes back after a power cut", func(t *testing.T) {
		s.restartAll(t)
		s.greet(t, "node2", "node3")
	})
	t.Run("delete cluster leaves nothing", func(t *testing.T) { s.deleteLeavingNo(t, "flannel") })

	require(t, "host-gw with nftables", func(t *testing.T) {
		for _, h := range s.Hosts[:2] {
			check(t, h.InstallPackages("nftables"))
		}
		writeCluster(s.Hosts[:2], "host-gw", "  kubernetes: {proxyMode: nftables}\n")
		s.mustInstall(t)
		s.greet(t, "node1", "node2")
		contains(t, "the way to node1's pods", s.Hosts[1].Run("ip", "route", "get", "10.233.64.1").Must(t), "via "+s.Hosts[0].Address)
		contains(t, "the tables", s.Hosts[1].Run("nft", "list", "tables").Must(t), "flannel-ipv4", "kube-proxy")
	})
	t.Run("delete cluster removes their routes and tables", func(t *testing.T) {
		s.deleteLeavingNo(t, "flannel")
		for _, h := range s.Hosts[:2] {
			lacks(t, h.Name+"'s tables", h.Run("nft", "list", "tables").Must(t), "flannel", "kube-proxy")
		}
	})
}

// deleteLeavingNo deletes the cluster, and checks that no file, link, route or rule of it or of a network plugin stays.
func (s *scenario) deleteLeavingNo(t *testing.T, plugin string) {
	t.Helper()
	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "--all", "-y").Must(t)
	for _, h := range s.Hosts {
		wantNoCluster(t, h)
		lacks(t, h.Name+"'s network", strings.ToLower(h.Sh(showNetwork).Must(t)), plugin, "kube-", "cni", "veth", "10.233.")
		for path := range files(t, h) {
			if strings.Contains(path, plugin) || strings.HasPrefix(path, "/var/lib/cni/") {
				t.Errorf("%s still has %s", h.Name, path)
			}
		}
	}
}
