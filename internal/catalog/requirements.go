package catalog

import (
	"slices"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog/cni"
	"kkbundle.dev/kkbundle/manifest"
)

// hostSet picks the hosts that something runs on.
type hostSet func(*manifest.Host) bool

func withRole(role manifest.Role) hostSet {
	return func(h *manifest.Host) bool { return h.HasRole(role) }
}

var (
	nodes         hostSet = (*manifest.Host).IsNode
	controlPlanes         = withRole(manifest.RoleControlPlane)
	pureWorkers   hostSet = func(h *manifest.Host) bool { return h.IsNode() && !controlPlanes(h) }
)

// requirements is all that a cluster needs of a bundle, apart from addons. Complete adds
// from this list and Check looks for it, so the two cannot disagree.
type requirements struct {
	files  []requiredFile
	images []requiredImage
}

type requiredFile struct {
	component artifact.Component
	on        hostSet
	why       string
}

type requiredImage struct {
	role Role
	on   hostSet
	why  string
}

func (w *requirements) file(on hostSet, why string, components ...artifact.Component) {
	for _, component := range components {
		w.files = append(w.files, requiredFile{component, on, why})
	}
}

func (w *requirements) image(on hostSet, why string, roles ...Role) {
	for _, role := range roles {
		w.images = append(w.images, requiredImage{role, on, why})
	}
}

func requirementsOf(c *manifest.Cluster, d Decisions) *requirements {
	w := &requirements{}
	w.kubernetes(c, d)
	if !d.Adopted {
		w.network(c, d)
	}
	w.loadBalancer(c)
	w.extras(c, d)
	return w
}

func (w *requirements) kubernetes(c *manifest.Cluster, d Decisions) {
	why := "Kubernetes " + d.KubernetesVersion
	w.file(nodes, why, artifact.Kubeadm, artifact.Kubelet, artifact.Kubectl, artifact.CNI, artifact.Component(d.Runtime))
	if companion, why := d.CRI().Companion(d.Traits()); companion != "" {
		w.file(nodes, why, companion)
	}
	if !d.Dockershim() {
		w.file(nodes, why, artifact.Crictl)
	}
	w.image(controlPlanes, why, APIServer, ControllerManager, Scheduler)
	if !c.Spec.Kubernetes.DisableKubeProxy {
		w.image(nodes, why, KubeProxy)
	}
	w.image(nodes, why, Pause, CoreDNS)
	switch d.EtcdType {
	case EtcdKubeKey:
		w.file(withRole(manifest.RoleEtcd), "etcd.type kubekey", artifact.Etcd)
	case EtcdKubeadm:
		w.image(controlPlanes, "etcd.type kubeadm", Etcd)
	}
}

func (w *requirements) network(c *manifest.Cluster, d Decisions) {
	w.plugin(d.Plugin())
	for _, image := range d.Plugin().Images {
		if image.NeededFor == nil {
			continue
		}
		if why := image.NeededFor(d.PluginConfig(c)); why != "" {
			w.image(nodes, why, Role(image.Role))
		}
	}
	if c.Spec.Network.MultusCNI.Enabled {
		w.image(nodes, "network.multusCNI", Multus)
	}
	if d.NodeLocalDNS {
		w.image(nodes, "kubernetes.nodelocaldns", NodeLocalDNS)
	}
}

func (w *requirements) loadBalancer(c *manifest.Cluster) {
	switch c.Spec.ControlPlaneEndpoint.InternalLoadbalancer {
	case "haproxy":
		why := "internalLoadbalancer haproxy"
		if c.Spec.ControlPlaneEndpoint.Implied {
			why = "several control planes with no controlPlaneEndpoint.address"
		}
		w.image(pureWorkers, why, HAProxy)
	case "kube-vip":
		w.image(controlPlanes, "internalLoadbalancer kube-vip", KubeVIP)
	}
}

// plugin requires the main image, whose tag is the plugin's version. The others are read from its YAML; a chart's are all listed.
func (w *requirements) plugin(p *cni.Plugin) {
	why := "network.plugin " + p.Name
	for i, image := range p.Images {
		if i == 0 || p.Chart != nil {
			w.image(nodes, why, Role(image.Role))
		}
	}
	if p.Chart != nil {
		w.file(controlPlanes, why, artifact.Helm)
	}
}

func hasCharts(c *manifest.Cluster) bool {
	return slices.ContainsFunc(c.Spec.Addons, func(a manifest.Addon) bool { return a.Sources.Chart.Name != "" })
}

func (w *requirements) extras(c *manifest.Cluster, d Decisions) {
	if hasCharts(c) {
		w.file(controlPlanes, "chart addons", artifact.Helm)
	}
	if c.Spec.Registry.Type == "harbor" {
		w.harbor()
	}
	if d.LocalStorage {
		w.image(nodes, "local storage", OpenEBSProvisioner, OpenEBSHelper)
	}
	if c.Spec.Kubernetes.NodeFeatureDiscovery.Enabled {
		w.image(nodes, "kubernetes.nodeFeatureDiscovery", NodeFeatureDiscovery)
	}
	if c.KubeSphere != nil {
		w.image(nodes, "KubeSphere", KubeSphereInstaller, KubeSphereAPIServer, KubeSphereConsole, KubeSphereControllers)
	}
}

func (w *requirements) harbor() {
	w.file(withRole(manifest.RoleRegistry), "Harbor", artifact.Harbor, artifact.Compose, artifact.Docker)
}

func hostsIn(c *manifest.Cluster, set hostSet) []*manifest.Host {
	var hosts []*manifest.Host
	for i := range c.Spec.Hosts {
		if h := &c.Spec.Hosts[i]; set(h) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}
