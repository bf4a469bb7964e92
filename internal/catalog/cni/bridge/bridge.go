// Package bridge describes the network that needs no image: the CNI reference plugin "bridge" on each node.
// The installer's network component writes its configuration, and keeps the routes between the nodes.
package bridge

import (
	"net/netip"
	"regexp"

	"kkbundle.dev/kkbundle/internal/catalog/cni"
)

const (
	// Name is the value of network.plugin.
	Name = "bridge"
	// Link is the bridge that pods hang on.
	Link = "cni0"
	// ConfigFile holds Config on each node.
	ConfigFile = "/etc/cni/net.d/10-kkbundle-bridge.conflist"

	networkName = "kkbundle"
)

// Plugin is the entry for the table.
var Plugin = &cni.Plugin{
	Name:     Name,
	Bridged:  true,
	CIDRFile: ConfigFile,
	Requires: func(cni.Config) cni.Requirements {
		return cni.Requirements{Modules: []string{"bridge"}, OneSubnet: true}
	},
	Footprint: cni.Footprint{Files: []string{ConfigFile}, Links: regexp.MustCompile(`^` + Link + `$`), Networks: []string{networkName}},
}

// ConfigList is a CNI network configuration.
type ConfigList struct {
	CNIVersion string   `json:"cniVersion"`
	Name       string   `json:"name"`
	Plugins    []plugin `json:"plugins"`
}

type plugin struct {
	Type             string          `json:"type"`
	Bridge           string          `json:"bridge,omitempty"`
	IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
	HairpinMode      bool            `json:"hairpinMode,omitempty"`
	MTU              int             `json:"mtu,omitempty"`
	IPAM             *ipam           `json:"ipam,omitempty"`
	Capabilities     map[string]bool `json:"capabilities,omitempty"`
}

type ipam struct {
	Type    string     `json:"type"`
	DataDir string     `json:"dataDir"`
	Ranges  [][]subnet `json:"ranges"`
}

type subnet struct {
	CIDR netip.Prefix `json:"subnet"`
}

// Config returns the configuration of a node whose pods have these CIDRs.
func Config(cidrs []netip.Prefix, mtu int) ConfigList {
	// Leases live in /run, so that pods which died with the host do not keep their addresses.
	addresses := &ipam{Type: "host-local", DataDir: "/run/cni-ipam"}
	for _, cidr := range cidrs {
		addresses.Ranges = append(addresses.Ranges, []subnet{{cidr}})
	}
	return ConfigList{CNIVersion: "0.3.1", Name: networkName, Plugins: []plugin{
		{Type: "bridge", Bridge: Link, IsDefaultGateway: true, HairpinMode: true, MTU: mtu, IPAM: addresses},
		{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}},
	}}
}
