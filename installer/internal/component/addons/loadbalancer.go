package addons

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// LoadBalancerPod describes a node's static pod of the API's load balancer, if it has one.
// It differs before and after the node has joined, and so is observed at both times.
func (d *Deployer) LoadBalancerPod(ctx context.Context, h *cluster.Host) (converge.Set, error) {
	set := converge.Set{Part: state.PartKubernetes}
	var files []kubeadm.File
	var err error
	hasAdminConf := h == d.InitNode || h.Joined()
	switch {
	case d.LoadBalancer() == cluster.HAProxy && !h.IsControlPlane():
		files, err = workloads.HAProxy(d.input)
	// Before it has joined, another control plane has no admin.conf, and its kubelet would make a directory of that name.
	case d.LoadBalancer() == cluster.KubeVIP && h.IsControlPlane() && hasAdminConf:
		link, _, _ := h.Facts.Network.LinkOf(h.IP())
		files = make([]kubeadm.File, 1)
		files[0], err = workloads.KubeVIP(d.input, workloads.VIPNode{Host: h.Spec, Interface: link.Name, Initialising: !h.Joined()})
	default:
		set.Absent = []string{workloads.HAProxyPodPath, workloads.HAProxyConfigPath, workloads.KubeVIPPodPath}
	}
	if err != nil {
		return set, err
	}
	if kept, err := d.keepsLoadBalancer(ctx, h, files); err != nil || kept {
		return set, err
	}
	for _, f := range files {
		set.Files = append(set.Files, converge.File{Path: f.Path, Mode: f.Mode, Content: f.Content})
	}
	return set, nil
}

// ForLoadBalancers returns a Deployer with no bundle, which can only see to load balancers. Each load balancer keeps its image.
func ForLoadBalancers(c *cluster.Cluster) *Deployer {
	return &Deployer{Cluster: c, input: workloads.Input{Cluster: c.File, Decisions: c.State.Decisions}}
}

// KeptLoadBalancer is LoadBalancerPod for a Deployer that may have no bundle.
func (d *Deployer) KeptLoadBalancer(ctx context.Context, h *cluster.Host) (converge.Set, error) {
	set, _, err := d.keptLoadBalancer(ctx, h)
	return set, err
}

// keptLoadBalancer also returns the manifest that the node has.
func (d *Deployer) keptLoadBalancer(ctx context.Context, h *cluster.Host) (set converge.Set, running kubeyaml.Objects, err error) {
	if pod := (kubernetes.StaticPod{Name: d.LoadBalancer()}); pod.Name != "" && h.Joined() {
		have, err := converge.Read(ctx, h.Conn, pod.Path())
		if err != nil {
			return set, nil, err
		}
		running, _ = kubeyaml.Parse(have[pod.Path()]) // A damaged one is replaced like a missing one.
	}
	own := &Deployer{Cluster: d.Cluster, input: d.input}
	if d.input.Selection == nil {
		if len(running.Containers()) == 0 {
			return set, nil, nil
		}
		own.input.LoadBalancerImage = running.Containers()[0].Get("image").Text()
	}
	set, err = own.LoadBalancerPod(ctx, h)
	return set, running, err
}

// Rebalance observes a node's load balancer. Where one runs and must change, nodes take turns, and each waits for the new one.
func (d *Deployer) Rebalance(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	pod := kubernetes.StaticPod{Cluster: d.Cluster, Host: h, Name: d.LoadBalancer()}
	set, running, err := d.keptLoadBalancer(ctx, h)
	if err != nil || set.Part == "" {
		return nil, err
	}
	work, err := converge.Observe(ctx, h.Conn, set)
	if err != nil || len(work) == 0 || len(set.Files) == 0 || !h.Joined() {
		return work, err
	}
	if len(running) == 0 { // The node may have no other way to the API once a control plane restarts.
		work.Add("wait for "+pod.Name, pod.Restart)
		return work, nil
	}
	var whats []string
	for _, change := range work {
		whats = append(whats, change.What)
	}
	return engine.Do("restart "+pod.Name+": "+strings.Join(whats, "; "), func(ctx context.Context) error {
		// An edit by hand may have changed only the spelling, so the pod is not known to be a new one.
		if err := work.Apply(ctx); err != nil {
			return err
		}
		return pod.Restart(ctx)
	}).Rolling(), nil
}

// balanced matches a control plane in haproxy's servers, or in kube-vip's BGP peers.
var balanced = regexp.MustCompile(`(?m)^\s*server \S+ (\S+)|([0-9.]+):65000:`)

func balancedIn(text []byte) (addresses []string) {
	for _, m := range balanced.FindAllSubmatch(text, -1) {
		addresses = append(addresses, string(m[1])+string(m[2]))
	}
	slices.Sort(addresses)
	return addresses
}

// keepsLoadBalancer reports whether a node runs KubeKey's load balancer, with the control planes that these files would give it.
func (d *Deployer) keepsLoadBalancer(ctx context.Context, h *cluster.Host, files []kubeadm.File) (bool, error) {
	for _, f := range files {
		if !h.Facts.State.Files[f.Path].Inherited || d.Upgrading() {
			return false, nil
		}
		have, err := converge.Read(ctx, h.Conn, f.Path)
		if err != nil || len(have[f.Path]) == 0 || !slices.Equal(balancedIn(have[f.Path]), balancedIn(f.Content)) {
			return false, err
		}
	}
	return len(files) > 0, nil
}
