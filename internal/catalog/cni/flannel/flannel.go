// Package flannel describes flannel, as its kube-flannel.yml installs it.
package flannel

import (
	"fmt"
	"regexp"

	"kkbundle.dev/kkbundle/internal/catalog/cni"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// Plugin is the entry for the table.
var Plugin = &cni.Plugin{
	Name: "flannel",
	Images: []cni.Image{
		{Role: "flannel", Repository: "ghcr.io/flannel-io/flannel", OtherName: "mirrored-flannelcni-flannel", Formerly: formerly},
		{Role: "flannel-cni-plugin", Repository: "ghcr.io/flannel-io/flannel-cni-plugin", OtherName: "mirrored-flannelcni-flannel-cni-plugin", OwnVersion: true},
	},
	// https://github.com/flannel-io/flannel/releases
	Versions: cni.Versions{19: "v0.21.3", 28: "v0.28.9"},
	InChina:  cni.Versions{19: "v0.21.3", 34: "v0.27.4"},
	Download: download,
	Source:   func(c *manifest.Components) *manifest.Source { return &c.Flannel },
	Conflict: conflict,

	Patch:      patch,
	ConfigKey:  "cni-conf.json",
	Configured: func(n manifest.Network) bool { return n.Flannel.BackendMode != "vxlan" || n.Flannel.DirectRouting },
	Fixed: func(n manifest.Network) []cni.Setting {
		return []cni.Setting{
			{Field: "network.flannel.backendMode", Value: n.Flannel.BackendMode, Why: "nodes with the old and the new setting cannot reach each other's pods"},
			{Field: "network.flannel.directRouting", Value: n.Flannel.DirectRouting, Why: "flannel keeps the routes that it has made"},
		}
	},

	Requires: requires,
	Footprint: cni.Footprint{
		Files:          []string{"/etc/cni/net.d/10-flannel.conflist", "/opt/cni/bin/flannel", "/var/lib/cni/flannel", "/var/lib/cni/networks/cbr0"},
		Links:          regexp.MustCompile(`^(cni0|flannel(\d+|(-v6)?\.\d+|\.ipip|-wg(-v6)?))$`),
		RouteProtocols: []string{"boot"}, // host-gw's
		Chains:         []string{"FLANNEL-"},
		Tables:         []string{"flannel-ipv4", "flannel-ipv6"}, // https://github.com/flannel-io/flannel/blob/v0.28.9/pkg/trafficmngr/nftables/nftables.go
		Networks:       []string{"cbr0"},
	},
	Bridged:  true,
	CIDRFile: "/run/flannel/subnet.env", // Its pod writes it at each start: https://github.com/flannel-io/cni-plugin#operation

	ConfigWord: "flannel",
	PodPrefix:  "kube-flannel-",
	Namespaces: []string{"kube-flannel"},
}

func formerly(tag string) string {
	switch {
	case kubeversion.Before(tag, "v0.20.2"): // https://github.com/flannel-io/flannel/blob/v0.21.0/Documentation/kube-flannel.yml
		return "quay.io/coreos/flannel"
	case kubeversion.Before(tag, "v0.26.5"): // https://github.com/flannel-io/flannel/blob/v0.26.4/.github/workflows/release.yml pushes to both.
		return "docker.io/flannel/flannel"
	}
	return ""
}

func download(version string) cni.Download {
	d := cni.Download{
		URL:      "https://github.com/flannel-io/flannel/releases/download/" + version + "/kube-flannel.yml",
		FileName: "kube-flannel-" + version + ".yml",
		OnGitHub: "flannel-io/flannel@" + version + "/Documentation/kube-flannel.yml",
	}
	if kubeversion.Before(version, "v0.24") { // Older releases may have no files attached. https://github.com/flannel-io/flannel/blob/v0.24.0/.github/workflows/release.yml#L206
		d.URL = "https://raw.githubusercontent.com/flannel-io/flannel/" + version + "/Documentation/kube-flannel.yml"
	}
	return d
}

// conflict finds a flannel that expects its CNI plugin among the reference plugins, which held it until v1.0.0. Later ones bring it in an image.
// https://github.com/containernetworking/plugins/pull/633
func conflict(version, referencePlugins string) (what, why string) {
	if !kubeversion.Before(version, "v0.15") || kubeversion.Before(referencePlugins, "v1.0") { // https://github.com/flannel-io/flannel/blob/v0.15.0/Documentation/kube-flannel.yml
		return "", ""
	}
	return "flannel v0.15 or later",
		fmt.Sprintf("the bundle's %s needs a CNI plugin that the reference plugins dropped in v1.0.0, and the bundle has those at %s", version, referencePlugins)
}

func requires(c cni.Config) cni.Requirements {
	r := cni.Requirements{Modules: []string{"bridge", "br_netfilter"}, Interfaces: []string{"cni0", "flannel*"}}
	switch network := c.Cluster.Spec.Network; network.Flannel.BackendMode {
	case "vxlan":
		r.Ports = []cni.Port{cni.UDP(8472, "flannel's VXLAN")}
		r.Modules = append(r.Modules, "vxlan")
	case "wireguard":
		r.Ports = []cni.Port{cni.UDP(51820, "flannel's WireGuard")}
		r.Modules = append(r.Modules, "wireguard")
		if _, v6 := network.PodCIDRsByFamily(); v6.IsValid() {
			r.Ports = append(r.Ports, cni.UDP(51821, "flannel's WireGuard for IPv6"))
		}
	case "udp":
		r.Ports = []cni.Port{cni.UDP(8285, "flannel's tunnel")}
		r.Modules = append(r.Modules, "tun")
	case "ipip":
		r.IPIP = true
		r.Modules = append(r.Modules, "ipip")
	case "host-gw":
		r.OneSubnet = true
	}
	return r
}
