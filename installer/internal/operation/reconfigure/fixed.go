package reconfigure

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// Refusal is something that the Cluster file asks and a running cluster cannot do.
type Refusal struct{ Host, Message, Fix string }

// A fixed setting keeps the value of the first install. Those that a file may leave open are in catalog.Decisions.
type fixed struct {
	field string
	// item, if set, is a flag or a key within the field.
	item       string
	value, why string
}

func (f fixed) key() string { return strings.TrimSuffix(f.field+" "+f.item, " ") }

// LoadBalancerField is the key under which the load balancer is recorded.
const LoadBalancerField = "controlPlaneEndpoint.internalLoadbalancer"

// VIPField is the key under which kube-vip's address is recorded.
const VIPField = "controlPlaneEndpoint.address"

func fixedSettings(c *cluster.Cluster) (all []fixed) {
	add := func(why, field string, value any) { all = append(all, fixed{field, "", fmt.Sprint(value), why}) }
	flags := func(why, field string, args []string, names ...string) {
		for _, name := range names {
			f := fixed{field, name, "", why}
			for _, arg := range args {
				if value, is := strings.CutPrefix(arg, name+"="); is {
					f.value = value
				}
			}
			all = append(all, f)
		}
	}
	k := c.Spec.Kubernetes
	e := c.Spec.ControlPlaneEndpoint
	n := c.Spec.Network
	r := c.Spec.Registry
	d := c.State.Decisions

	add("kubeconfigs and host names have it", "kubernetes.clusterName", k.ClusterName)
	add("kubeadm has registered each node with it", "kubernetes.containerRuntimeEndpoint", socket(c))
	add("Services would stop, or two proxies would write rules for them", "kubernetes.disableKubeProxy", k.DisableKubeProxy)
	const cidrs = "each node has a CIDR of the old size"
	for _, pods := range n.PodCIDRs() {
		if pods.Addr().Is4() {
			add(cidrs, "kubernetes.nodeCidrMaskSize", k.NodeCIDRMaskSize)
		} else {
			add(cidrs, "kubernetes.nodeCidrMaskSizeIPv6", k.NodeCIDRMaskSizeIPv6)
		}
	}
	const addresses, cgroups = "nodes, pods and Services have addresses from it", "running pods are in the old driver's cgroups"
	flags(addresses, "kubernetes.apiserverArgs", k.APIServerArgs, "service-cluster-ip-range")
	flags("the cluster's data is under the old one", "kubernetes.apiserverArgs", k.APIServerArgs, "etcd-prefix")
	flags("nodes and load balancers know the old one", "kubernetes.apiserverArgs", k.APIServerArgs, "secure-port")
	flags(addresses, "kubernetes.controllerManagerArgs", k.ControllerManagerArgs, "cluster-cidr", "service-cluster-ip-range", "node-cidr-mask-size")
	flags("running pods have their volumes there", "kubernetes.kubeletArgs", k.KubeletArgs, "--root-dir")
	flags(cgroups, "kubernetes.kubeletArgs", k.KubeletArgs, "--cgroup-driver")
	kubelet := func(why, key, byDefault string) {
		value, _ := k.KubeletConfiguration[key].(string)
		all = append(all, fixed{"kubernetes.kubeletConfiguration", key, cmp.Or(value, byDefault), why})
	}
	kubelet(cgroups, "cgroupDriver", "systemd")
	kubelet("pods and certificates have names in it", "clusterDomain", d.DNSDomain)
	mode, _ := k.KubeProxyConfiguration["mode"].(string)
	all = append(all, fixed{"kubernetes.kubeProxyConfiguration", "mode", cmp.Or(mode, d.ProxyMode), "the old mode's rules would stay on every node"})

	const cutOff = "nodes would lose the API while it changes"
	add(cutOff, LoadBalancerField, e.InternalLoadbalancer)
	if c.LoadBalancer() == cluster.KubeVIP {
		add(cutOff, VIPField, e.Address)
		add(cutOff, "controlPlaneEndpoint.kubevip.mode", e.KubeVip.Mode)
	}

	if settings := d.Plugin().Fixed; settings != nil {
		for _, s := range settings(n) {
			add(s.Why, s.Field, s.Value)
		}
	}

	const names = "running pods name their images by it"
	add(names, "registry.namespaceOverride", r.NamespaceOverride)
	rewrite := ""
	if r.NamespaceRewrite != nil {
		text, _ := json.Marshal(r.NamespaceRewrite) // It holds only strings.
		rewrite = string(text)
	}
	add(names, "registry.namespaceRewrite", rewrite)
	const images = "the images that were pushed would stay behind"
	if c.Registry.Kind != cluster.Existing {
		add(images, "registry.type", map[cluster.RegistryKind]string{cluster.Embedded: "embedded", cluster.Harbor: "harbor"}[c.Registry.Kind])
		add(images, "registry.registryDataDir", r.RegistryDataDir)
	}
	return all
}

// socket returns the runtime's socket, or "" for its usual one, which an upgrade past dockershim changes.
func socket(c *cluster.Cluster) string {
	usual := *c.File
	usual.Spec.Kubernetes.ContainerRuntimeEndpoint = ""
	if own := kubeadm.CRISocket(c.File, c.State.Decisions); own != kubeadm.CRISocket(&usual, c.State.Decisions) {
		return own
	}
	return ""
}

// Fix returns the values to record of the settings that cannot change, and a refusal for each that differs from those recorded.
func Fix(c *cluster.Cluster, recorded map[string]string) (values map[string]string, refusals []Refusal) {
	values = map[string]string{}
	maps.Copy(values, recorded)
	for _, f := range fixedSettings(c) {
		was, known := recorded[f.key()]
		// A worker's haproxy takes over from its connection to one control plane, which stays until then.
		gainsHAProxy := f.field == LoadBalancerField && was == "" && f.value == cluster.HAProxy
		if !known || was == f.value || gainsHAProxy {
			values[f.key()] = f.value
			continue
		}
		message := fmt.Sprintf("%s is %s, but the cluster was installed with %s, and %s", f.key(), cmp.Or(f.value, "not set"), cmp.Or(was, "none"), f.why)
		if c.File.Path() != "" {
			message = manifest.Problem{File: c.File.Path(), Line: c.File.Line("spec." + f.field), Message: message}.String()
		}
		fix := "put the old value back, or delete the cluster first"
		if f.field == VIPField {
			fix = "put the old value back, or run 'kkbundle move'"
		}
		refusals = append(refusals, Refusal{Message: message, Fix: fix})
	}
	return values, refusals
}

// CheckHost refuses a new role for a host that is in the cluster.
func CheckHost(ctx context.Context, h *cluster.Host) (refusals []Refusal, _ error) {
	refuse := func(message string) {
		refusals = append(refusals, Refusal{h.Name, message,
			"put that back in the file; to change it, run 'kkbundle delete node " + h.Name + "' first and then add the host again"})
	}
	if h.Facts.State.Owns(etcd.EnvFile) && !h.Spec.HasRole(manifest.RoleEtcd) {
		refuse("it is a member of etcd, and the file has taken that role away")
	}
	if !h.Joined() {
		return refusals, nil
	}
	signs := []string{kube.AdminConf, cluster.StaticPods + "/kube-apiserver.yaml", caKey}
	lacking, err := converge.Lacking(ctx, h.Conn, signs...)
	switch {
	case err != nil:
		return nil, err
	case !h.Spec.IsNode():
		refuse("it is a node, and the file has taken that role away")
	case !h.IsControlPlane() && !slices.Contains(lacking, signs[1]):
		refuse("it is a control plane, and the file has taken that role away")
	case h.IsControlPlane() && len(lacking) == len(signs) && !h.Facts.State.Owns(kubeadm.ConfigPath):
		refuse("it has joined as a worker, and kubeadm cannot make a node a control plane")
	}
	return refusals, nil
}

// release returns a version without what a distributor's build adds to it.
func release(version string) string {
	version, _, _ = strings.Cut(version, "+")
	version, _, _ = strings.Cut(version, "-")
	return version
}

// LiveVersion returns the release of Kubernetes to install: the recorded one, unless the cluster has been
// upgraded by other means. One that is half upgraded is refused, as either release would be wrong for some of it.
func LiveVersion(recorded, server string, nodes []kube.Node) (string, *Refusal) {
	type running struct{ who, version string }
	all := []running{{"the API server", release(server)}}
	for _, node := range nodes {
		if version := node.Status.NodeInfo.KubeletVersion; version != "" {
			all = append(all, running{"the kubelet of " + node.Metadata.Name, release(version)})
		}
	}
	newest := slices.MaxFunc(all, func(a, b running) int { return kubeversion.CompareComponents(a.version, b.version) })
	if kubeversion.CompareComponents(newest.version, recorded) <= 0 {
		return recorded, nil
	}
	if i := slices.IndexFunc(all, func(r running) bool { return r.version != newest.version }); i >= 0 {
		return recorded, &Refusal{
			Message: fmt.Sprintf("the cluster is half upgraded: %s is at %s, and %s at %s", newest.who, newest.version, all[i].who, all[i].version),
			Fix:     "finish that upgrade the way it was begun, or with 'kkbundle upgrade'",
		}
	}
	return newest.version, nil
}
