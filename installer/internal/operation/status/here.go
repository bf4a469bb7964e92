package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/ui"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/registry"
)

// here returns the host that this process runs on, if there is no Cluster file and so no way to the cluster's other hosts. Otherwise it returns nil.
func here(c *cluster.Cluster) *cluster.Host {
	if c.File.Path() != preflight.NoFile || len(c.Hosts) == 0 || c.Hosts[0].Facts.State.Cluster == nil {
		return nil
	}
	return c.Hosts[0]
}

// observeNodesAsWorker has only the kubelet's credentials. whole is false unless those show every node,
// which newer releases do not allow: https://kubernetes.io/docs/reference/access-authn-authz/node/
func observeNodesAsWorker(ctx context.Context, c *cluster.Cluster, h *cluster.Host) (rows []Node, whole bool) {
	if !h.Spec.IsNode() {
		return []Node{}, false
	}
	asking, cancel := context.WithTimeout(ctx, questionLimit)
	defer cancel()
	api, err := kube.Kubeconfig{Path: cluster.KubeDir + "/kubelet.conf"}.Open(asking)
	var nodes []kube.Node
	if err == nil {
		nodes, whole, err = visibleNodes(asking, api.Client, h.Name)
	}
	if err != nil {
		return []Node{{Name: h.Name, Health: healthOf(err)}}, false
	}
	d := c.State.Decisions
	networked := d.Network != catalog.NetworkNone
	hasServices := !c.Spec.Kubernetes.DisableKubeProxy || d.Plugin().ReplacesKubeProxy
	for _, node := range nodes {
		row := judgeNode(node, networked)
		if row.Name == h.Name && networked && hasServices {
			if err := askDNS(ctx, kubeadm.ClusterDNS(c.File, d), c.Spec.Kubernetes.DNSDomain); err != nil {
				row.worsen(Error, err.Error())
			}
		}
		rows = append(rows, row)
	}
	return rows, whole
}

// visibleNodes returns all nodes or, if that is forbidden, the one that the client is.
func visibleNodes(ctx context.Context, api kube.Client, own string) (nodes []kube.Node, whole bool, _ error) {
	nodes, err := api.Nodes(ctx)
	if refusal, refused := errors.AsType[*kube.StatusError](err); refused && refusal.Code == http.StatusForbidden {
		nodes = make([]kube.Node, 1)
		return nodes, false, api.Get(ctx, kube.NodePath(own), &nodes[0])
	}
	if err == nil && !slices.ContainsFunc(nodes, func(n kube.Node) bool { return n.Metadata.Name == own }) {
		err = errors.New("it has not joined the cluster")
	}
	return nodes, true, err
}

func askDNS(ctx context.Context, server netip.Addr, domain string) error {
	ctx, cancel := context.WithTimeout(ctx, questionLimit)
	defer cancel()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, netip.AddrPortFrom(server, 53).String())
	}}
	_, err := resolver.LookupHost(ctx, "kubernetes.default.svc."+domain+".")
	if failure, ok := errors.AsType[*net.DNSError](err); ok { // Its own text names the host's server, which was not asked.
		return fmt.Errorf("cluster DNS does not answer at %s: %s", server, failure.Err)
	}
	return err
}

// observeRegistryElsewhere asks whether a registry that does not run on this host answers it. How to trust
// the site's own is in the Cluster file, so any certificate will do there, and no password is sent.
func observeRegistryElsewhere(ctx context.Context, c *cluster.Cluster, h *cluster.Host) Registry {
	ctx, cancel := context.WithTimeout(ctx, questionLimit)
	defer cancel()
	existing := registryTypes[cluster.Existing]
	kind := cmp.Or(c.State.Fixed["registry.type"], existing)
	if kind == existing && len(h.Facts.State.Cluster.RegistryHosts) > 0 { // An earlier release did not record it.
		kind = registryTypes[cluster.Embedded]
	}
	d := registry.Destination{Naming: c.Registry.Destination.Naming, Embedded: true, PlainHTTP: true, SkipTLSVerify: true}
	if kind != existing {
		d = registry.Destination{Naming: d.Naming} // It finds the node's certificates where the runtime does.
	}
	return Registry{Address: c.Registry.Address(), Type: kind, Host: h.Name, Health: healthOf(registry.Probe(ctx, d))}
}

// unchecked lists what one host could not see of its cluster.
func (r *Report) unchecked(c *cluster.Cluster, h *cluster.Host) (list []string) {
	others := slices.Clone(h.Facts.State.Cluster.RegistryHosts)
	for _, node := range r.Nodes {
		others = append(others, node.Name)
	}
	for _, member := range r.Etcd.Members {
		others = append(others, member.Name)
	}
	slices.Sort(others)
	others = slices.DeleteFunc(slices.Compact(others), func(name string) bool { return name == h.Name })
	const onHosts = "the services, system pods, DNS, certificates, backups and registry replicas on "
	if !r.hasAllNodes {
		list = append(list, "whether the other nodes are Ready", onHosts+"any other host")
	} else if len(others) > 0 {
		list = append(list, onHosts+ui.HostList(others))
	}
	if len(r.Etcd.Members) == 0 {
		list = append(list, "etcd's members")
	}
	if !c.Up() {
		list = append(list, "the addons and this host's system pods")
	}
	if len(r.Registries) == 0 {
		list = append(list, "the registry")
	} else if r.Registries[0].Type == registryTypes[cluster.Existing] {
		list = append(list, "the registry's certificate and credentials")
	}
	return list
}
