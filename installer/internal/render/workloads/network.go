package workloads

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/cni"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

func (p *planner) network() error {
	plugin := p.Decisions.Plugin()
	if !plugin.HasPods() {
		return nil
	}
	source, ok := p.Selection.Network(p.Cluster)
	if !ok {
		return fmt.Errorf("neither the bundle nor network.manifestPath has what installs %s", plugin.Name)
	}
	if plugin.Chart != nil {
		return p.pluginChart(plugin, source)
	}
	objects, err := p.upstreamObjects(source, plugin.Patch)
	if err != nil {
		return err
	}
	p.fitMultus(objects, plugin.ConfigKey)
	return p.add(Workload{Name: plugin.Name, Phase: PhaseNetwork, Path: "/etc/kubernetes/network-plugin.yaml"}, objects)
}

// pluginInput returns what a plugin makes its YAML or values from.
func (p *planner) pluginInput() cni.Render {
	r := cni.Render{Config: p.Decisions.PluginConfig(p.Cluster), Warn: p.warn}
	r.Image = func(role string) (string, error) {
		img, err := p.image(catalog.Role(role))
		return img.target, err
	}
	if p.Cluster.Spec.ControlPlaneEndpoint.InternalLoadbalancer == "haproxy" {
		r.TakenPort = HAProxyHealthPort
	}
	return r
}

func (p *planner) pluginChart(plugin *cni.Plugin, source catalog.Source) error {
	values, err := plugin.Chart.Values(p.pluginInput())
	if err != nil {
		return err
	}
	data, err := kubeyaml.Objects{values}.Marshal()
	w := Workload{Name: plugin.Name, Phase: PhaseNetwork, Chart: &Chart{Release: plugin.Name, Namespace: systemNamespace, Source: source, Values: data}}
	for _, name := range plugin.Chart.DaemonSets {
		w.Wait = append(w.Wait, Object{daemonSet, systemNamespace, name})
	}
	for _, name := range plugin.Chart.Deployments {
		w.Wait = append(w.Wait, Object{deployment, systemNamespace, name})
	}
	p.workloads = append(p.workloads, w)
	return err
}

var cniVersion1 = regexp.MustCompile(`"cniVersion":\s*"1\.[\d.]+"`)

// fitMultus has the plugin answer in a version of CNI that a Multus before v4 can read.
// https://github.com/k8snetworkplumbingwg/multus-cni/pull/879
func (p *planner) fitMultus(objects kubeyaml.Objects, configKey string) {
	if !p.Cluster.Spec.Network.MultusCNI.Enabled {
		return
	}
	if img, err := p.image(catalog.Multus); err != nil || !img.olderThan("v4.0") {
		return
	}
	for _, o := range objects.OfKind("ConfigMap") {
		if config := o.Get("data", configKey); config.Exists() {
			config.SetText(cniVersion1.ReplaceAllString(config.Text(), `"cniVersion": "0.3.1"`))
		}
	}
}

// upstreamObjects reads a plugin's own YAML, and fits it to the cluster's settings, API and images.
func (p *planner) upstreamObjects(source catalog.Source, patch func(cni.Render, kubeyaml.Objects) (kubeyaml.Objects, error)) (kubeyaml.Objects, error) {
	data, err := source.ReadYAML(p.Open)
	if err != nil {
		return nil, err
	}
	objects, err := kubeyaml.Parse(data)
	if err == nil && patch != nil {
		objects, err = patch(p.pluginInput(), objects)
	}
	if err == nil {
		serving := p.Selection.PluginImages(objects.Images())
		err = objects.RewriteImages(func(name string) (string, error) {
			if img, err := p.image(catalog.RoleOf(name)); err == nil {
				return img.target, nil
			}
			return p.retarget.Target(cmp.Or(serving[name], name))
		})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return p.fitAPI(objects), nil
}

// fitAPI moves objects to the API versions that the cluster serves, where the fields are the same.
func (p *planner) fitAPI(objects kubeyaml.Objects) kubeyaml.Objects {
	for _, o := range objects {
		switch version := o.Get("apiVersion"); {
		case o.Kind() == "PodDisruptionBudget" && p.traits.PolicyV1:
			version.SetText("policy/v1")
		case o.Kind() == "PodDisruptionBudget":
			version.SetText("policy/v1beta1")
		case version.Text() == "rbac.authorization.k8s.io/v1beta1":
			version.SetText("rbac.authorization.k8s.io/v1")
		case o.Kind() == deployment:
			tolerateControlPlanes(o)
		}
	}
	return slices.DeleteFunc(objects, func(o kubeyaml.Node) bool { return o.Kind() == "PodSecurityPolicy" && !p.traits.PodSecurityPolicy })
}

// tolerateControlPlanes adds the taint's newer name, which old YAML does not know.
func tolerateControlPlanes(object kubeyaml.Node) {
	const key = "node-role.kubernetes.io/control-plane"
	pod := object.PodSpec()
	if !slices.ContainsFunc(pod.Get("tolerations").Items(), func(t kubeyaml.Node) bool { return t.Get("key").Text() == key }) {
		pod.Append("tolerations", map[string]string{"key": key, "effect": "NoSchedule"})
	}
}

func (p *planner) multus() error {
	if !p.Cluster.Spec.Network.MultusCNI.Enabled {
		return nil
	}
	objects, err := p.multusObjects()
	if err != nil {
		return err
	}
	return p.add(Workload{Name: "multus", Phase: PhaseNetwork, Path: "/etc/kubernetes/multus-network-plugin.yaml"}, objects)
}

func (p *planner) multusObjects() (kubeyaml.Objects, error) {
	if source, ok := p.Selection.MultusYAML(); ok {
		return p.upstreamObjects(source, func(_ cni.Render, objects kubeyaml.Objects) (kubeyaml.Objects, error) {
			if len(objects.OfKind(daemonSet)) == 0 {
				return nil, errors.New("this is not Multus's YAML: it has no DaemonSet")
			}
			return objects, nil
		})
	}
	objects, img, err := p.ownWithImage("multus", catalog.Multus)
	if err == nil && img.olderThan("v4.0") {
		// One script did all the work before v4. https://github.com/k8snetworkplumbingwg/multus-cni/blob/v3.9.3/images/entrypoint.sh
		set := objects.Find(daemonSet, "kube-multus-ds")
		set.PodSpec().Delete("initContainers")
		set.MainContainer().Set([]string{"/entrypoint.sh"}, "command")
		set.MainContainer().Append("args", "--cni-version=0.3.1")
		// A pod that starts before this file is there silently gets no second interface.
		// With no plugin, the script waits for an addon's, and addons wait for it to be ready.
		if p.Decisions.Network != catalog.NetworkNone {
			set.MainContainer().Set([]string{"test", "-f", "/host/etc/cni/net.d/00-multus.conf"}, "readinessProbe", "exec", "command")
		}
	}
	return objects, err
}

// warnUnused names the settings that the decisions leave without effect, or with a surprising one.
func (p *planner) warnUnused() {
	spec := p.Cluster.Spec
	d := p.Decisions
	var replacements []string
	for _, plugin := range catalog.Plugins {
		if plugin.Name != d.Network && plugin.Configured != nil && plugin.Configured(spec.Network) {
			p.warn("network."+plugin.Name, "has no effect: the plugin is %s", d.Network)
		}
		if plugin.ReplacesKubeProxy {
			replacements = append(replacements, plugin.Name)
		}
	}
	if spec.Network.ManifestPath != "" && !d.Plugin().HasPods() {
		p.warn("network.manifestPath", "has no effect: the plugin is %s", d.Network)
	}
	if spec.Kubernetes.DisableKubeProxy && !d.Plugin().ReplacesKubeProxy && d.Network != catalog.NetworkNone {
		p.warn("kubernetes.disableKubeProxy", "leaves Services without a proxy: only %s is set up to replace kube-proxy", strings.Join(replacements, " or "))
	}
	if !d.NodeLocalDNS && len(spec.DNS.NodeLocalDNS.ExternalZones) > 0 {
		p.warn("dns.nodelocaldns", "has no effect: the node-local cache is off")
	}
	if !d.LocalStorage && spec.Storage.OpenEBS.BasePath != "/var/openebs/local" {
		p.warn("storage.openebs", "has no effect without --with-local-storage or KubeSphere")
	}
	if endpoint := spec.ControlPlaneEndpoint; endpoint.KubeVip.Mode == "BGP" {
		if endpoint.InternalLoadbalancer == "kube-vip" {
			p.warn("controlPlaneEndpoint.kubevip.mode", "BGP peers the control planes with each other only, as in KubeKey: other hosts need a route to %s", endpoint.Address)
			if slices.ContainsFunc(d.NetworkRequirements(p.Cluster).Ports, func(port cni.Port) bool { return port.Number == 179 }) {
				p.warn("controlPlaneEndpoint.kubevip.mode", "BGP calls %s's port 179 on the other control planes, and may keep resetting its sessions: use ARP, or the plugin's VXLAN mode", d.Plugin())
			}
		} else {
			p.warn("controlPlaneEndpoint.kubevip.mode", "has no effect: internalLoadbalancer is not kube-vip")
		}
	}
}

// coreDNS replaces the Corefile of kubeadm's addon, which knows nothing of the Cluster's
// settings, stops CoreDNS on a host with no resolver, and may not parse on the bundle's release.
func (p *planner) coreDNS() error {
	corefile, err := kubeadm.Corefile(p.Cluster, p.Upstreams)
	if err != nil {
		return err
	}
	objects := own("coredns")
	objects[0].Set(corefile, "data", "Corefile")
	if p.traits.CoreDNSReadsSlices {
		objects = objects[:1]
	}
	service := own("coredns-service")[0]
	service.Set(p.Cluster.Spec.Network.ServiceCIDRs()[0].Addr().Next().Next().Next().String(), "spec", "clusterIP")
	objects = append(objects, service)
	coreDNS := []Object{{deployment, systemNamespace, "coredns"}}
	return p.add(Workload{Name: "coredns", Phase: PhaseDNS, Path: "/etc/kubernetes/coredns-configmap.yaml", Wait: coreDNS, Restart: coreDNS}, objects)
}

func (p *planner) nodeLocalDNS() error {
	if !p.Decisions.NodeLocalDNS {
		return nil
	}
	objects, _, err := p.ownWithImage("nodelocaldns", catalog.NodeLocalDNS)
	if err != nil {
		return err
	}
	objects.Find("ConfigMap", "nodelocaldns").Set(kubeadm.NodeLocalCorefile(p.Cluster), "data", "Corefile")
	return p.add(Workload{Name: "nodelocaldns", Phase: PhaseNetwork, Path: "/etc/kubernetes/nodelocaldns.yaml"}, objects)
}
