// Package calico describes Calico, as its calico.yaml for the Kubernetes datastore installs it.
package calico

import (
	"fmt"
	"net/netip"
	"regexp"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog/cni"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

const (
	typhaRole      = "calico-typha"
	flexVolumeRole = "calico-flexvol"
	// typhaThreshold is the number of nodes above which Typha always runs.
	typhaThreshold = 50
	never          = "Never"
)

// tag tells Calico's node from Node.js.
var tag = regexp.MustCompile(`^v3\.\d+\.\d+`)

// Plugin is the entry for the table.
var Plugin = &cni.Plugin{
	Name:  "calico",
	Title: "Calico",
	Images: []cni.Image{
		{Role: "calico-node", Repository: "quay.io/calico/node", Formerly: onDockerHub("node"), Tag: tag},
		{Role: "calico-cni", Repository: "quay.io/calico/cni", Formerly: onDockerHub("cni"), Tag: tag},
		{Role: "calico-kube-controllers", Repository: "quay.io/calico/kube-controllers", Formerly: onDockerHub("kube-controllers"), Tag: tag},
		{Role: typhaRole, Repository: "quay.io/calico/typha", Formerly: onDockerHub("typha"), Tag: tag, NeededFor: typhaImageNeed},
		{Role: flexVolumeRole, Repository: "quay.io/calico/pod2daemon-flexvol", Formerly: onDockerHub("pod2daemon-flexvol"), Tag: tag, Optional: true},
	},
	// https://docs.tigera.io/calico/latest/getting-started/kubernetes/requirements, and that page of each release
	Versions:         cni.Versions{19: "v3.20.6", 21: "v3.23.5", 23: "v3.25.2", 24: "v3.26.5", 27: "v3.28.5", 30: "v3.29.7", 32: "v3.31.7", 35: "v3.32.1", 37: "v3.33.0"},
	NewestKubernetes: map[int]int{20: 21, 21: 22, 22: 23, 23: 24, 24: 25, 25: 28, 26: 28, 27: 29, 28: 30, 29: 32, 30: 35, 31: 35, 32: 36, 33: 37},
	InChina:          cni.Versions{19: "v3.20.0", 21: "v3.23.2", 23: "v3.27.4", 34: "v3.31.3", 35: ""},
	Download:         download,
	Source:           func(c *manifest.Components) *manifest.Source { return &c.Calico },
	CLI:              artifact.Calicoctl,

	Patch:     patch,
	ConfigKey: configKey,
	Configured: func(n manifest.Network) bool {
		return n.Calico.IPIPMode != "Always" || n.Calico.VethMTU != 0 || n.Calico.Typha.Enabled || n.Calico.IPAutoDetectionMethod != ""
	},
	Fixed: fixed,

	Requires: requires,
	Footprint: cni.Footprint{
		Files: []string{
			"/etc/cni/net.d/10-calico.conflist", "/etc/cni/net.d/calico-kubeconfig", "/opt/cni/bin/calico", "/opt/cni/bin/calico-ipam", "/opt/cni/bin/install",
			"/opt/cni/bin/flannel", // https://github.com/projectcalico/calico/blob/v3.26.5/cni-plugin/Makefile
		},
		Dirs:           []string{"/var/lib/calico", "/var/log/calico", "/run/calico"},
		Links:          regexp.MustCompile(`^(cali[0-9a-f]{11}|vxlan(-v6)?\.calico|(wireguard|wg-v6)\.cali)$`),
		Tunnel:         "tunl0",
		RouteProtocols: []string{"bird", "80"}, // BIRD's and Felix's
		Chains:         []string{"cali-"},
		Sets:           []string{"cali40", "cali60"},
		Tables:         []string{"calico"},
		Comment:        "cali:",
		Networks:       []string{"k8s-pod-network"},
	},
	OwnIPAM: true,
	// A pod may be in any pool: https://github.com/projectcalico/calico/blob/v3.31.7/libcalico-go/lib/backend/k8s/conversion/constants.go
	AddressAnnotation: "cni.projectcalico.org/podIP",
	SandboxAnnotation: "cni.projectcalico.org/containerID",
	// calico-node does not start while another node is recorded at its address: checkConflictingNodes in
	// https://github.com/projectcalico/calico/blob/v3.27.4/node/pkg/lifecycle/startup/startup.go
	NodeAddresses: []string{"projectcalico.org/IPv4Address", "projectcalico.org/IPv6Address"},

	ConfigWord: "calico",
	PodPrefix:  "calico-node-",
	Namespaces: []string{"calico-system", "tigera-operator"},
}

func onDockerHub(name string) func(tag string) string {
	return func(tag string) string {
		if kubeversion.Before(tag, "v3.31") { // https://github.com/projectcalico/calico/blob/v3.31.0/manifests/calico.yaml
			return "docker.io/calico/" + name
		}
		return ""
	}
}

func download(version string) cni.Download {
	d := cni.Download{FileName: "calico-" + version + ".yaml"}
	// Before v3.24 the YAML was generated for the documentation's site, once for each minor. https://github.com/projectcalico/calico/blob/v3.23.5/calico/manifests/calico.yaml
	if v, _ := kubeversion.ParseComponent(version); kubeversion.Before(version, "v3.24") {
		d.URL = fmt.Sprintf("https://docs.tigera.io/archive/v%d.%d/manifests/calico.yaml", v.Major, v.Minor)
		return d
	}
	d.URL = "https://raw.githubusercontent.com/projectcalico/calico/" + version + "/manifests/calico.yaml"
	d.OnGitHub = "projectcalico/calico@" + version + "/manifests/calico.yaml"
	return d
}

func fixed(n manifest.Network) []cni.Setting {
	const why = "Calico reads it only when it makes its IP pool, which calicoctl can change"
	return []cni.Setting{
		{Field: "network.calico.ipipMode", Value: n.Calico.IPIPMode, Why: why},
		{Field: "network.calico.vxlanMode", Value: n.Calico.VXLANMode, Why: why},
		{Field: "network.calico.ipv4NatOutgoing", Value: n.Calico.IPv4NatOutgoing, Why: why},
		{Field: "network.calico.ipv6NatOutgoing", Value: n.Calico.IPv6NatOutgoing, Why: why},
		{Field: "network.calico.defaultIPPOOL", Value: n.Calico.DefaultIPPool, Why: why},
	}
}

// encapsulation returns the modes of the IPv4 pool. A pool takes one kind, so asking for VXLAN turns off the default IP-in-IP.
func encapsulation(c cni.Config) (ipip, vxlan string) {
	settings := c.Cluster.Spec.Network.Calico
	if settings.VXLANMode != never {
		return never, settings.VXLANMode
	}
	return settings.IPIPMode, never
}

// usesBGP reports whether routes travel by BGP. Felix makes those of VXLAN itself; for IPv6, from v3.23.
func usesBGP(c cni.Config) bool {
	_, vxlan := encapsulation(c)
	_, v6 := c.Cluster.Spec.Network.PodCIDRsByFamily()
	lacksIPv6VXLAN := v6.IsValid() && c.Before("v3.23") // https://github.com/projectcalico/calico/blob/v3.23.0/calico/_includes/release-notes/v3.23.0-release-notes.md
	return vxlan == never || lacksIPv6VXLAN
}

func usesTypha(c cni.Config) bool {
	return c.Cluster.Spec.Network.Calico.Typha.Enabled || c.Cluster.NodeCount() > typhaThreshold
}

// hasOneImage reports whether Typha is a part of the image calico/calico: https://docs.tigera.io/calico/latest/operations/upgrading/upgrade-notes
func hasOneImage(c cni.Config) bool { return c.Since("v3.33") }

func typhaImageNeed(c cni.Config) string {
	if usesTypha(c) && !hasOneImage(c) {
		return "Calico's Typha"
	}
	return ""
}

func requires(c cni.Config) cni.Requirements {
	r := cni.Requirements{
		AdmitsIPIP: true,
		Modules:    []string{"ip_set", "xt_set"},
		NoKernel3:  c.Since("v3.29"), // https://github.com/tigera/docs/pull/2417
		Interfaces: []string{"cali*", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali"},
	}
	if c.Since("v3.31") { // https://github.com/projectcalico/calico/issues/11352
		r.LastWithoutV2 = "v3.30"
	}
	v4, _ := c.Cluster.Spec.Network.PodCIDRsByFamily()
	if v4.IsValid() { // https://github.com/projectcalico/calico/issues/3270
		r.Gateway = netip.MustParsePrefix("169.254.1.0/31")
	}
	ipip, vxlan := encapsulation(c)
	if usesBGP(c) {
		r.Ports = append(r.Ports, cni.TCP(179, "Calico's BGP"))
	}
	if ipip != never && v4.IsValid() {
		r.IPIP = true
		r.Modules = append(r.Modules, "ipip")
		r.Interfaces = append(r.Interfaces, "tunl0")
	}
	if vxlan != never {
		r.Ports = append(r.Ports, cni.UDP(4789, "Calico's VXLAN"))
		r.Modules = append(r.Modules, "vxlan")
	}
	if usesTypha(c) {
		r.Ports = append(r.Ports, cni.TCP(5473, "Calico's Typha"))
	}
	return r
}
