// Package cni says what kkbundle must know of a network plugin. Each plugin is a package below this one,
// and a line in the table catalog.Plugins.
package cni

import (
	"cmp"
	"net/netip"
	"regexp"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// Plugin is one value of network.plugin. One that is a YAML file needs Name, Images, Versions and Download. All else is optional.
type Plugin struct {
	// Name is the value of network.plugin, and Title its spelling in a sentence, if that differs.
	Name, Title string
	// Untested has the plan say that the lab cannot run it.
	Untested bool

	// Images begins with the main image, whose tag is the plugin's version. The others that its YAML names are carried
	// without being listed here; a listed one is also recognised under a mirror's name.
	Images []Image
	// Versions are its defaults, and InChina those of them that KubeKey's mirrors hold. Without InChina, KKZONE=cn takes it from upstream.
	Versions, InChina Versions
	// NewestKubernetes maps a minor of the plugin to the newest minor of Kubernetes that upstream has tested it with.
	NewestKubernetes map[int]int
	// OneMinorAtATime warns of an upgrade that skips a minor of the plugin.
	OneMinorAtATime bool
	// Download says where a release's YAML or chart is published. It is nil if nothing runs in the cluster.
	Download func(version string) Download
	// Source returns its key under a Manifest's components, which overrides the version and the download.
	Source func(*manifest.Components) *manifest.Source
	// CLI is a binary that is released with it, under the same version.
	CLI artifact.Component
	// Conflict returns what a bundle needs instead, and why, if a version cannot work with that of the CNI reference plugins.
	Conflict func(version, referencePlugins string) (what, why string)

	// Patch fits its YAML to the cluster. The images are renamed afterwards.
	Patch func(Render, kubeyaml.Objects) (kubeyaml.Objects, error)
	// ConfigKey is the key under which a ConfigMap of that YAML has the CNI configuration.
	ConfigKey string
	// Chart is set if the download is a Helm chart, and not YAML.
	Chart *Chart
	// Configured reports whether its keys under network differ from the defaults, which KubeKey's files carry for every plugin.
	Configured func(manifest.Network) bool
	// Fixed returns those of its settings that cannot change in a running cluster.
	Fixed func(manifest.Network) []Setting

	// Requires returns what it needs of each node.
	Requires func(Config) Requirements
	// Footprint is what it leaves on each node.
	Footprint Footprint
	// Bridged means that the reference plugin "bridge" connects the pods, with addresses from their node's own CIDR.
	Bridged bool
	// CIDRFile is where such a plugin reads that CIDR. While it is missing, no pod starts.
	CIDRFile string
	// OwnIPAM means that a node with no CIDR of its own still works.
	OwnIPAM bool
	// AddressAnnotation marks a pod whose address may rightly be outside the pod CIDR.
	AddressAnnotation string
	// SandboxAnnotation, for a plugin that keeps its book of addresses in the API, names the sandbox that it gave a pod's address to.
	SandboxAnnotation string
	// NodeAddresses are the annotations in which it remembers a node's addresses, and which its pod on that node writes when it starts.
	NodeAddresses []string
	// ReplacesKubeProxy means that Services work with kubernetes.disableKubeProxy.
	ReplacesKubeProxy bool

	// In a cluster that another tool installed, it is recognised by a word in the name of its file in /etc/cni/net.d,
	// or by the start of its pods' names.
	ConfigWord, PodPrefix string
	// Namespaces are those besides kube-system in which its pods may run.
	Namespaces []string
}

// String returns the plugin's name for a sentence.
func (p *Plugin) String() string { return cmp.Or(p.Title, p.Name) }

// HasPods reports whether the plugin is deployed into the cluster, from YAML or a chart.
func (p *Plugin) HasPods() bool { return p.Download != nil }

// DefaultVersion returns the version to carry if the Manifest names none.
func (p *Plugin) DefaultVersion(kubernetes kubeversion.Version, china bool) string {
	if version := p.InChina.at(kubernetes); china && version != "" {
		return version
	}
	return p.Versions.at(kubernetes)
}

// TooOld reports whether a version predates a release of Kubernetes, so that upstream never tried the two together.
func (p *Plugin) TooOld(version string, kubernetes kubeversion.Version) bool {
	v, _ := kubeversion.ParseComponent(version)
	newest, known := p.NewestKubernetes[v.Minor]
	return known && kubernetes.Minor > newest
}

// Versions maps a minor of Kubernetes to the plugin's version from that minor on. The first key is kubeversion.OldestMinor.
type Versions map[int]string

func (v Versions) at(kubernetes kubeversion.Version) string {
	for minor := kubernetes.Minor; minor >= kubeversion.OldestMinor; minor-- {
		if version, ok := v[minor]; ok {
			return version
		}
	}
	return ""
}

// Image is one of a plugin's images.
type Image struct {
	// Role names it in messages and in a cluster's state, so it never changes.
	Role string
	// Repository is where it is added from. Any image with the same last segment, or with OtherName as that, can take the role.
	Repository, OtherName string
	// Formerly returns the repository of a tag that was published elsewhere, or "".
	Formerly func(tag string) string
	// Tag tells it from other images of that name. By default any tag that begins with a version will do.
	Tag *regexp.Regexp
	// OwnVersion means that its tag is not the plugin's version.
	OwnVersion bool
	// Optional means that Patch leaves it out if the bundle lacks it.
	Optional bool
	// NeededFor is set for an image that only Patch brings in. It returns the feature that needs it, or "".
	NeededFor func(Config) string
}

// Download is where a plugin's YAML or chart is published.
type Download struct {
	// FileName is its name in the bundle, and must hold the version.
	URL, FileName string
	// OnGitHub is the same file as OWNER/REPOSITORY@TAG/PATH, for a CDN that can be reached from China.
	OnGitHub string
	// CopiedInChina means that KubeKey keeps a copy of URL.
	CopiedInChina bool
}

// Chart says how to install a plugin's chart, as a release of the plugin's name in kube-system. All of its Images are carried.
type Chart struct {
	Values func(Render) (kubeyaml.Node, error)
	// DaemonSets and Deployments are waited for.
	DaemonSets, Deployments []string
}

// Setting is a key below a Cluster's spec, with its value and the reason why that cannot change.
type Setting struct {
	Field string
	Value any
	Why   string
}

// Config is a plugin as one cluster has it.
type Config struct {
	Cluster *manifest.Cluster
	// Version is the plugin's. It is "" if that is not known, as in an adopted cluster.
	Version string
	// NFTables means that kube-proxy is in that mode.
	NFTables bool
}

// Before reports whether the plugin is known to be older than a version.
func (c Config) Before(version string) bool { return kubeversion.Before(c.Version, version) }

// Since reports whether the plugin is known to be of a version, or newer.
func (c Config) Since(version string) bool { return c.Version != "" && !c.Before(version) }

// Render is what a plugin's YAML or values are made from.
type Render struct {
	Config
	// Image returns the name under which the cluster pulls the image of a role, or an error if the bundle has none.
	Image func(role string) (string, error)
	// Warn adds a warning about a key below spec to the plan.
	Warn func(field, format string, args ...any)
	// TakenPort, if not 0, is a port on which the load balancer answers health checks on the nodes.
	TakenPort int
}

// Requirements is what a plugin needs of each node. Preflight checks it, and the firewall step makes room for it.
type Requirements struct {
	// Ports must be free on every node, and open between nodes.
	Ports []Port
	// IPIP means that nodes send each other IP protocol 4, which has no ports, and AdmitsIPIP that the plugin lets that through iptables itself.
	IPIP, AdmitsIPIP bool
	// Modules are kernel features by their modules' names. They may be built in.
	Modules []string
	// MinKernel is the oldest kernel that will do, such as "4.19.57". Red Hat 8's 4.18 has the features of later ones, and always passes.
	MinKernel string
	// NoKernel3 means that it has dropped the kernels before 4.18, such as Red Hat 7's 3.10.
	NoKernel3 bool
	// LastWithoutV2 is set if its amd64 images need the instructions of x86-64-v2. It is the last release that does not.
	LastWithoutV2 string
	// Gateway, if valid, holds the pods' gateway. The host answers for that by proxy ARP, but only if it has a route there.
	Gateway netip.Prefix
	// OneSubnet means that packets are routed with no encapsulation, so nodes must be neighbours.
	OneSubnet bool
	// Interfaces are shell patterns for the links that are made, which NetworkManager must leave alone.
	Interfaces []string
}

// Port is a port that nodes use among themselves.
type Port struct {
	// Protocol is "tcp" or "udp".
	Protocol string
	Number   int
	Purpose  string
}

// TCP returns a TCP port. The purpose is for messages, such as "the plugin's BGP".
func TCP(number int, purpose string) Port { return Port{"tcp", number, purpose} }

// UDP returns a UDP port.
func UDP(number int, purpose string) Port { return Port{"udp", number, purpose} }

// Footprint is what a plugin may leave on a node, whatever its settings. Deleting a node removes this, and nothing of another plugin's.
type Footprint struct {
	// Files are its entries in /etc/cni/net.d, /opt/cni/bin, /var/lib/cni and /var/lib/cni/networks, which others use too.
	Files []string
	// Dirs are its own, with all that they hold.
	Dirs []string
	// Links matches the whole name of each link that it makes.
	Links *regexp.Regexp
	// Tunnel is a link that the kernel does not let go, from which its address is removed instead.
	Tunnel string
	// RouteProtocols mark its routes into the pod CIDR that outlive its links.
	RouteProtocols []string
	// Chains and Sets are the prefixes of its iptables chains and ipsets, and Tables the names of its tables in nftables.
	Chains, Sets, Tables []string
	// Comment begins the comment of each rule that it puts into others' chains.
	Comment string
	// Networks are the names in its CNI configurations, by which the portmap plugin marks their rules.
	Networks []string
}
