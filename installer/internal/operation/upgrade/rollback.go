package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/runtime"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/operation/reconfigure"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/kubeversion"
)

// WhyRestore returns the reason why etcd's data cannot stay as it is when a cluster goes back to a backup's versions, or "".
//
// An API server can read what the next minor has stored: rule 4b of https://kubernetes.io/docs/reference/using-api/deprecation-policy/
func WhyRestore(ctx context.Context, c *cluster.Cluster, before backup.Header) string {
	newest := c.State.Decisions.Traits().Version.Minor
	for _, h := range c.ControlPlanes() {
		container, _ := kubernetes.StaticPod{Cluster: c, Host: h, Name: "kube-apiserver"}.Container(ctx) // With no manifest, none runs.
		image, _ := imageref.Parse(container.Get("image").Text())
		version, _ := kubeversion.ParseComponent(image.Tag)
		newest = max(newest, version.Minor)
	}
	if old := before.Decisions.Traits().Version.Minor; newest > old+1 {
		return fmt.Sprintf("Kubernetes v1.%d cannot be relied on to read what v1.%d has stored", old, newest)
	}
	if c.State.Decisions.EtcdType == catalog.EtcdExternal {
		return ""
	}
	admin := etcd.AdminOf(c)
	old := etcd.Minor(before.EtcdVersion)
	reached := c.State.Reached()
	mayBeNewer := etcdMinor(reached) != etcdMinor(before.Decisions)
	if mayBeNewer { // An upgrade that was cut off may just have restarted a member, which is no reason to lose data.
		_ = engine.Until(ctx, etcd.SettleLimit, 2*time.Second, func() error {
			if !admin.WorksWithout(ctx, nil) {
				return errors.New("etcd has no quorum")
			}
			return nil
		})
	}
	format, _ := admin.NewestFormat(ctx)
	switch {
	case format == 0 && mayBeNewer:
		return fmt.Sprintf("no member of etcd answers, and its data may be that of 3.%d", etcdMinor(reached))
	case format <= old:
		return ""
	case !etcd.CanDowngrade(format, old):
		return fmt.Sprintf("etcd 3.%d cannot read the data of 3.%d", old, format)
	case !admin.WorksWithout(ctx, nil):
		return fmt.Sprintf("etcd has no quorum, and so cannot turn its data back from 3.%d to 3.%d", format, old)
	}
	return ""
}

func etcdMinor(d catalog.Decisions) int {
	image, _ := imageref.Parse(d.Images[catalog.Etcd])
	return etcd.Minor(cmp.Or(d.EtcdVersion, image.Tag))
}

// Rollback takes a cluster back to earlier versions. Its Version's From is the furthest that the upgrade may have come.
type Rollback struct {
	*Version
	// EtcdMinor is the one to go back to.
	EtcdMinor int
	settings  *reconfigure.Settings
}

// NewRollback returns the rollback of a cluster whose upgrade path leads back.
func NewRollback(ctx context.Context, c *cluster.Cluster, pace Pace, etcdVersion string) (*Rollback, error) {
	v, err := newVersion(ctx, c, c.UpgradePath.From, pace)
	v.back = true
	return &Rollback{v, etcd.Minor(etcdVersion), reconfigure.New(v.kube)}, err
}

// ChangesKubernetes reports whether anything that kubeadm installs goes back.
func (r *Rollback) ChangesKubernetes() bool {
	return kubernetes.Release(r.From) != kubernetes.Release(r.To)
}

// Downgrades reports whether etcd must turn its data into the old minor's first.
func (r *Rollback) Downgrades(ctx context.Context) bool {
	if r.To.EtcdType == catalog.EtcdExternal {
		return false
	}
	format, _ := etcd.AdminOf(r.Cluster).NewestFormat(ctx)
	return format > r.EtcdMinor
}

// Downgrade returns the observer of that.
func (r *Rollback) Downgrade() cluster.Observer {
	return cluster.Always(fmt.Sprintf("have etcd turn its data into that of 3.%d", r.EtcdMinor), func(ctx context.Context, _ *cluster.Host) error {
		return engine.Explain(etcd.AdminOf(r.Cluster).Downgrade(ctx, r.EtcdMinor), nil, "bring every member back, then run the same command again")
	})
}

// Broken returns the control planes whose API servers do not work. They go back first, and at once, since they serve nobody.
func (r *Rollback) Broken(ctx context.Context) []*cluster.Host {
	return slices.DeleteFunc(r.ControlPlanes(), func(h *cluster.Host) bool { return h.API().Ready(ctx) == nil })
}

// Order returns the nodes in batches: those that are not Ready, since others' pods cannot go there; then the workers; then each control plane.
func (r *Rollback) Order(ctx context.Context) (batches [][]*cluster.Host) {
	var unready []*cluster.Host
	if r.Up() {
		nodes, _ := r.API().Nodes(ctx) // Each node's own step reports a failure.
		for _, node := range nodes {
			_, ready := node.Status.Conditions.Ready()
			if h := r.Host(node.Metadata.Name); h != nil && (!ready || !h.Facts.Units[kubernetes.KubeletUnit].Active()) {
				unready = append(unready, h)
			}
		}
	}
	return slices.Concat(
		slices.Collect(slices.Chunk(cluster.Among(r.Workers(), unready), len(r.Hosts))),
		slices.Collect(slices.Chunk(cluster.Among(r.ControlPlanes(), unready), 1)),
		slices.Collect(slices.Chunk(cluster.Without(r.Workers(), unready...), r.Batch)),
		slices.Collect(slices.Chunk(cluster.Without(r.ControlPlanes(), unready...), 1)))
}

// Fetch returns the observer of what a node needs before anything stops.
func (r *Rollback) Fetch() cluster.Observer { return r.fetch() }

// Member returns the observer of a member of the service.
func (r *Rollback) Member() cluster.Observer { return r.withOthersHealthy(r.etcd.Member) }

// SystemPods observes that kube-proxy and CoreDNS have rolled out.
func (r *Rollback) SystemPods(context.Context, *cluster.Host) (engine.Work, error) {
	return engine.Do("wait for the old kube-proxy and CoreDNS", r.awaitSystemPods), nil
}

// Halted returns the observer of all that goes back on a node whose kubelet is stopped. It starts nothing but the runtime.
func (r *Rollback) Halted() cluster.Observer {
	return cluster.Sequence(r.runtime, cluster.Converge(func(ctx context.Context, h *cluster.Host) (converge.Set, error) {
		set, err := r.kubelet(ctx, h)
		set.Units = nil
		return set, err
	}), cluster.Converge(r.addons.LoadBalancerPod), r.kube.RollBack(true))
}

// kubelet describes a node's binaries, with the kubelet's configuration: a later release's may have fields that this one refuses.
func (r *Rollback) kubelet(ctx context.Context, h *cluster.Host) (converge.Set, error) {
	set, err := r.kube.OtherBinaries(ctx, h)
	if err != nil || r.From.KubernetesVersion == r.To.KubernetesVersion {
		return set, err
	}
	files, err := r.settings.KubeletFiles(ctx, h)
	set.Files = append(set.Files, files...)
	return set, err
}

// runtime observes a node's runtime. containerd 1 cannot talk to the shims that containerd 2 has started, so its pods are ended first.
// https://github.com/containerd/containerd/issues/11720
func (r *Rollback) runtime(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	work, err := runtime.Daemons(r.Cluster)(ctx, h)
	from, _ := kubeversion.ParseComponent(r.From.RuntimeVersion)
	to, _ := kubeversion.ParseComponent(r.To.RuntimeVersion)
	if err != nil || len(work) == 0 || from.Major == to.Major || r.To.CRI() != cri.Containerd {
		return work, err
	}
	return append(engine.Do("stop the kubelet and end all pods, which the old containerd could not take over", func(ctx context.Context) error {
		if err := systemd.Control(ctx, h.Conn.Run, "stop", kubernetes.KubeletUnit); err != nil {
			return err
		}
		if _, err := r.Containers(h).Instances(ctx, "kube-proxy"); err != nil { // A runtime that does not answer can end nothing.
			return ctx.Err()
		}
		return r.Containers(h).RemoveAll(ctx)
	}), work...), nil
}

// Node observes one node's runtime and kubelet. It is drained if either changes, and takes pods again only once it is healthy.
func (r *Rollback) Node(ctx context.Context, h *cluster.Host) (work engine.Work, _ error) {
	var node kube.Node
	if err := r.API().Get(ctx, kube.NodePath(h.Name), &node); err != nil {
		return nil, err
	}
	daemons, err := r.runtime(ctx, h)
	if err != nil {
		return nil, err
	}
	files := cluster.Sequence(cluster.Converge(r.kubelet), cluster.Converge(r.addons.LoadBalancerPod))
	binaries, err := files(ctx, h)
	if err != nil {
		return nil, err
	}
	// With no kubelet, no pod would be seen to stop.
	drains := r.Drainer != nil && (r.isOther(node) != nil || len(daemons) > 0) && h.Facts.Units[kubernetes.KubeletUnit].Active()
	if drains {
		if _, err := r.Drainer.Check(ctx, h.Name); err != nil {
			return nil, err
		}
		work.Add("drain the node", func(ctx context.Context) error { return r.Drainer.Drain(ctx, h.Name) })
	}
	work = slices.Concat(work, daemons, binaries)
	if len(daemons) > 0 {
		work = append(work, engine.Later("start the kubelet", func(ctx context.Context) (engine.Work, error) { return files(ctx, h) })...)
	}
	if len(work) > 0 || kube.Cordoned(node) || r.isOther(node) != nil {
		work.Add("wait for the node, its system pods and cluster DNS to work", func(ctx context.Context) error { return r.await(ctx, h) })
	}
	if drains || kube.Cordoned(node) {
		work.Add("let the node take pods again", func(ctx context.Context) error { return kube.Uncordon(ctx, r.API(), h.Name) })
	}
	return work, nil
}
