package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// The values of Decisions, spelt as in a Cluster file.
const (
	EtcdKubeKey  = "kubekey"
	EtcdKubeadm  = "kubeadm"
	EtcdExternal = "external"

	ProxyIPTables = "iptables"
	ProxyIPVS     = "ipvs"
	ProxyNFTables = "nftables"
)

// Decisions settle what a Cluster file may leave open. They are recorded on the hosts at
// the first install, and bind every later one. A version is empty if the bundle has none.
type Decisions struct {
	KubernetesVersion string `json:"kubernetesVersion"`
	Runtime           string `json:"runtime"`
	RuntimeVersion    string `json:"runtimeVersion,omitempty"`
	Network           string `json:"network"`
	NetworkVersion    string `json:"networkVersion,omitempty"`
	EtcdType          string `json:"etcdType"`
	// EtcdVersion is set for EtcdKubeKey only.
	EtcdVersion  string `json:"etcdVersion,omitempty"`
	ProxyMode    string `json:"proxyMode"`
	NodeLocalDNS bool   `json:"nodeLocalDNS"`
	// Images has the reference for each role that no version above decides. Pin fills it.
	Images map[Role]string `json:"images,omitempty"`
	// LocalStorage asks for OpenEBS. KubeSphere turns it on; a caller may too, before Check.
	LocalStorage bool `json:"localStorage,omitempty"`

	// Adopted marks a cluster that KubeKey installed. Its network plugin and DNS cache are left alone, and so need not be in a bundle.
	Adopted bool `json:"adopted,omitempty"`

	// These are always in the file or its defaults. They are recorded because they cannot change.
	PodCIDR     string `json:"podCIDR,omitempty"`
	ServiceCIDR string `json:"serviceCIDR,omitempty"`
	DNSDomain   string `json:"dnsDomain,omitempty"`
}

// Traits returns those of the decided release. Decide has made sure that it parses.
func (d Decisions) Traits() kubeversion.Traits {
	v, _ := kubeversion.Parse(d.KubernetesVersion)
	return kubeversion.For(v)
}

// CRI returns the decided container runtime.
func (d Decisions) CRI() *cri.Runtime { return cmp.Or(cri.Named(d.Runtime), cri.Containerd) }

// Dockershim reports whether the kubelet drives Docker itself.
func (d Decisions) Dockershim() bool { return d.CRI() == cri.Docker && d.Traits().Dockershim }

// CRIDockerd reports whether cri-dockerd stands between the kubelet and Docker.
func (d Decisions) CRIDockerd() bool { return d.CRI() == cri.Docker && !d.Traits().Dockershim }

// Decide settles what the Cluster leaves open: from the state of an installed cluster if
// there is one, else from the bundle. The notes say what was decided and why, for the plan.
// A file that contradicts the state is refused, with fault.Unmet.
func Decide(c *manifest.Cluster, index *artifact.Index, recorded *Decisions) (Decisions, []string, error) {
	dc := decider{c: c, bundle: newInventory(index)}
	if recorded != nil {
		dc.recorded = *recorded
	}
	k := c.Spec.Kubernetes
	n := c.Spec.Network
	d := Decisions{Images: dc.recorded.Images, Adopted: dc.recorded.Adopted}

	d.KubernetesVersion = dc.settle("kubernetes.version", k.Version, dc.recorded.KubernetesVersion,
		"only 'kkbundle upgrade' changes a cluster's version", dc.newestKubernetes)
	if d.KubernetesVersion == "" {
		return d, nil, fault.Unmet.Errorf("the bundle holds no Kubernetes: build it with a version under the Manifest's kubernetesDistributions; 'kkbundle deploy' and 'verify --addons-only' need none")
	}
	version, err := kubeversion.Parse(d.KubernetesVersion)
	if err != nil {
		return d, nil, fault.Invalid.Errorf("%s%w", position(c, "kubernetes.version"), err)
	}
	d.KubernetesVersion = version.String()
	t := kubeversion.For(version)

	d.Runtime = dc.settle("kubernetes.containerManager", k.ContainerManager, dc.recorded.Runtime,
		"changing the runtime would destroy every running container", func() (string, string) { return dc.defaultRuntime(t) })
	d.Network = dc.settle("network.plugin", n.Plugin, dc.recorded.Network,
		"changing the plugin would cut every pod off", func() (string, string) { return Plugins[0].Name, "as in KubeKey" })
	if d.Network != NetworkNone && !slices.Contains(Plugins, d.Plugin()) {
		return d, nil, fault.Invalid.Errorf("%sthis kkbundle knows no network plugin %q", position(c, "network.plugin"), d.Network)
	}
	d.EtcdType = dc.settle("etcd.type", c.Spec.Etcd.Type, dc.recorded.EtcdType,
		"the cluster's data cannot move to another etcd", dc.defaultEtcd)
	d.ProxyMode = dc.settle("kubernetes.proxyMode", k.ProxyMode, dc.recorded.ProxyMode,
		"the old mode's rules would stay on every node", func() (string, string) { return ProxyIPTables, "the default" })
	d.NodeLocalDNS = dc.nodeLocalDNS(recorded)
	d.LocalStorage = dc.recorded.LocalStorage || c.KubeSphere != nil

	d.PodCIDR = dc.settle("network.kubePodsCIDR", n.KubePodsCIDR, dc.recorded.PodCIDR, "nodes and pods have addresses from it", nil)
	d.ServiceCIDR = dc.settle("network.kubeServiceCIDR", n.KubeServiceCIDR, dc.recorded.ServiceCIDR, "Services and certificates have addresses from it", nil)
	d.DNSDomain = dc.settle("kubernetes.dnsDomain", k.DNSDomain, dc.recorded.DNSDomain, "pods and certificates have names in it", nil)

	dc.versions(&d, t)
	if len(dc.conflicts) > 0 {
		return d, nil, fault.Unmet.Wrap(errors.Join(dc.conflicts...))
	}
	return d, dc.notes, nil
}

type decider struct {
	c         *manifest.Cluster
	bundle    *inventory
	recorded  Decisions
	notes     []string
	conflicts []error
}

// settle returns a field's value: the state's, else the file's, else the default.
func (dc *decider) settle(field, written, recorded, whyFixed string, byDefault func() (value, why string)) string {
	switch {
	case recorded != "" && written != "" && written != recorded:
		dc.conflicts = append(dc.conflicts, fmt.Errorf("%s%s is %s, but the cluster was installed with %s, and %s: set it to %[4]s",
			position(dc.c, field), field, written, recorded, whyFixed))
		return recorded
	case written != "" || byDefault == nil:
		return written
	case recorded != "":
		dc.notes = append(dc.notes, fmt.Sprintf("%s is not set: %s, as installed", field, recorded))
		return recorded
	}
	value, why := byDefault()
	dc.notes = append(dc.notes, fmt.Sprintf("%s is not set: %s, %s", field, value, why))
	return value
}

func (dc *decider) newestKubernetes() (string, string) {
	versions := dc.bundle.versions(artifact.Kubeadm)
	switch len(versions) {
	case 0:
		return "", ""
	case 1:
		return versions[0], "the bundle's"
	}
	return versions[0], "the newest of the bundle's " + strings.Join(versions, ", ")
}

func (dc *decider) defaultRuntime(t kubeversion.Traits) (string, string) {
	docker := dc.bundle.has(artifact.Docker)
	containerd := dc.bundle.has(artifact.Containerd)
	switch {
	case docker && containerd && t.Dockershim:
		return cri.Docker.Name, "since the bundle has both runtimes and Kubernetes is below v1.24"
	case docker && containerd:
		return cri.Containerd.Name, "since the bundle has both runtimes and Kubernetes is v1.24 or later"
	case docker:
		return cri.Docker.Name, "the bundle's only runtime"
	case containerd:
		return cri.Containerd.Name, "the bundle's only runtime"
	}
	return cri.Containerd.Name, "the default"
}

// HasImage reports whether a bundle holds an image for a role.
func HasImage(index *artifact.Index, role Role) bool {
	return len(newInventory(index).images[role]) > 0
}

func (dc *decider) defaultEtcd() (string, string) {
	if len(dc.c.HostsWithRole(manifest.RoleEtcd)) == 0 {
		return EtcdKubeadm, "on the control planes, since no host has the etcd role"
	}
	return EtcdKubeKey, "a service on the etcd hosts"
}

func (dc *decider) nodeLocalDNS(recorded *Decisions) bool {
	var written, installed string
	if on := dc.c.Spec.Kubernetes.NodeLocalDNS; on != nil {
		written = strconv.FormatBool(*on)
	}
	if recorded != nil {
		installed = strconv.FormatBool(recorded.NodeLocalDNS)
	}
	return dc.settle("kubernetes.nodelocaldns", written, installed, "running pods have the DNS server's address", func() (string, string) {
		if len(dc.bundle.images[NodeLocalDNS]) > 0 {
			return "true", "since the bundle has its image"
		}
		return "false", "since the bundle lacks its image"
	}) == "true"
}

// versions picks those that must not change with the bundle.
func (dc *decider) versions(d *Decisions, t kubeversion.Traits) {
	runtime := artifact.Component(d.Runtime)
	d.RuntimeVersion = dc.version(d.Runtime, dc.recorded.RuntimeVersion, dc.bundle.versions(runtime),
		func(v string) bool { return unfit(runtime, v, t) == "" })
	if d.EtcdType == EtcdKubeKey {
		d.EtcdVersion = dc.version("etcd", dc.recorded.EtcdVersion, dc.bundle.versions(artifact.Etcd),
			func(v string) bool { return unfit(artifact.Etcd, v, t) == "" })
	}
	if d.deploysPlugin() {
		d.NetworkVersion = dc.version(d.Network, dc.recorded.NetworkVersion, dc.bundle.tags(MainRole(d.Plugin())), func(v string) bool {
			_, ok := dc.bundle.network(d.Network, v)
			return ok
		})
	}
}

// version returns the recorded version, else the newest of those held that fits, else the newest.
func (dc *decider) version(name, recorded string, held []string, fits func(string) bool) string {
	if len(held) == 0 {
		return recorded
	}
	best := held[max(slices.IndexFunc(held, fits), 0)]
	chosen := cmp.Or(recorded, best)
	if chosen != best {
		dc.notes = append(dc.notes, fmt.Sprintf("%s stays at %s, as installed, though the bundle has %s", name, chosen, best))
	} else if len(held) > 1 && recorded == "" {
		dc.notes = append(dc.notes, fmt.Sprintf("%s %s, of the bundle's %s", name, chosen, strings.Join(held, ", ")))
	}
	return chosen
}

// unfit says why a version of a component cannot serve a release of Kubernetes, or returns "".
func unfit(component artifact.Component, version string, t kubeversion.Traits) string {
	if runtime := cri.Named(string(component)); runtime != nil {
		return runtime.Unfit(version, t)
	}
	if component == artifact.Etcd && older(version, t.MinExternalEtcd) {
		return "v" + t.MinExternalEtcd + " or later"
	}
	return ""
}

// position returns "file:line: " for a field below spec, or "" for a Cluster that came from no file.
func position(c *manifest.Cluster, field string) string {
	if c.Path() == "" {
		return ""
	}
	return manifest.Problem{File: c.Path(), Line: c.Line("spec." + field)}.String()
}
