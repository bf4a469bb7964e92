// Package upgrade takes a running cluster from one version to the next: etcd, the
// control planes, the system's pods and the network plugin, and then the nodes.
package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/component/runtime"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog"
)

// Pace is how an upgrade treats the nodes.
type Pace struct {
	// Drainer is nil if the pods stay where they are.
	Drainer *kube.Drainer
	// Batch is how many workers are upgraded at once.
	Batch int
}

// Version is one step of an upgrade path. Its Cluster is as it will be at To.
type Version struct {
	*cluster.Cluster
	Pace
	From, To catalog.Decisions

	// back is set in a rollback.
	back   bool
	etcd   *etcd.Component
	kube   *kubernetes.Component
	addons *addons.Deployer
}

// Versions returns the steps of the cluster's upgrade path.
func Versions(ctx context.Context, c *cluster.Cluster, pace Pace) (versions []*Version, _ error) {
	if len(registry.HarborHosts(c)) > 0 {
		c.Notef("Harbor stays as it is: its data needs upstream's own migration")
	}
	from := c.UpgradePath.From
	var at *cluster.Cluster
	for _, to := range c.UpgradePath.Steps {
		at = c.AtUpgradeStep(to, at)
		v, err := newVersion(ctx, at, from, pace)
		if err != nil {
			return nil, err
		}
		versions = append(versions, v)
		from = to
	}
	return versions, nil
}

func newVersion(ctx context.Context, c *cluster.Cluster, from catalog.Decisions, pace Pace) (*Version, error) {
	store, err := etcd.Load(ctx, c)
	return &Version{Cluster: c, Pace: pace, From: from, To: c.State.Decisions, etcd: store, kube: kubernetes.New(c), addons: addons.New(c, addons.Options{NoAddons: true})}, err
}

// AddSteps adds the steps that lead to this version. The list must be in lockstep.
func (v *Version) AddSteps(l *cluster.Steps) {
	prefix := v.To.KubernetesVersion + "/"
	initNode := []*cluster.Host{v.InitNode}
	planes := slices.Concat(initNode, cluster.Without(v.ControlPlanes(), v.InitNode))

	l.Add(prefix+"fetch", v.Nodes(), v.fetch())
	if etcd.DropsV2(v.From.EtcdVersion, v.To.EtcdVersion) {
		l.Add(prefix+"etcd-v2", v.EtcdHosts(), v.withOthersHealthy(v.etcd.RetireV2)).OneAtATime()
	}
	l.Add(prefix+"etcd-files", v.EtcdHosts(), cluster.Converge(v.etcd.Files))
	l.Add(prefix+"etcd", v.EtcdHosts(), v.withOthersHealthy(v.etcd.Member)).OneAtATime()
	if kubernetes.Release(v.From) != kubernetes.Release(v.To) {
		l.Add(prefix+"control-plane", planes, cluster.Sequence(cluster.Converge(v.etcd.Client), v.kube.Upgrade)).OneAtATime()
		l.Add(prefix+"system-pods", initNode, v.systemPods)
	}
	l.Add(prefix+"network", initNode, v.addons.Network)
	l.Add(prefix+"network-ready", initNode, v.addons.NetworkReady)
	l.Add(prefix+"control-plane-node", planes, v.node).OneAtATime()
	for i, batch := range slices.Collect(slices.Chunk(v.Workers(), v.Batch)) {
		l.Add(fmt.Sprintf("%sworkers-%d", prefix, i+1), batch, v.node)
	}
}

// withOthersHealthy keeps a member from restarting while the quorum may need it.
func (v *Version) withOthersHealthy(member cluster.Observer) cluster.Observer {
	return func(ctx context.Context, h *cluster.Host) (engine.Work, error) {
		work, err := member(ctx, h)
		if err != nil || len(work) == 0 || len(v.EtcdHosts()) == 1 {
			return work, err
		}
		return append(engine.Do("check that etcd's other members are healthy", func(ctx context.Context) error {
			return etcd.AdminOf(v.Cluster).AwaitBeforeRestart(ctx, h.Name)
		}), work...), nil
	}
}

func (v *Version) fetch() cluster.Observer {
	return cluster.Sequence(cluster.Converge(v.kube.KubeadmBinary), runtime.Client(v.Cluster), v.pull())
}

// pull has the nodes fetch their new images while the old ones still run.
func (v *Version) pull() cluster.Observer {
	if v.From.KubernetesVersion == v.To.KubernetesVersion && maps.Equal(v.From.Images, v.To.Images) {
		return cluster.Sequence()
	}
	return runtime.Pull(v.Cluster)
}

// systemPods sees CoreDNS and kube-proxy through the rollouts that kubeadm has begun.
func (v *Version) systemPods(context.Context, *cluster.Host) (engine.Work, error) {
	return engine.Do("wait for the new kube-proxy and CoreDNS", func(ctx context.Context) error {
		if err := v.kube.RestoreAddons(ctx); err != nil {
			return err
		}
		return v.awaitSystemPods(ctx)
	}), nil
}

func (v *Version) awaitSystemPods(ctx context.Context) error {
	var objects []workloads.Object
	if !v.Spec.Kubernetes.DisableKubeProxy {
		objects = append(objects, workloads.Object{Kind: "DaemonSet", Namespace: "kube-system", Name: "kube-proxy"})
	}
	if v.State.Decisions.Network != catalog.NetworkNone {
		objects = append(objects, workloads.Object{Kind: "Deployment", Namespace: "kube-system", Name: "coredns"})
	}
	for _, o := range objects {
		err := engine.Until(ctx, 5*time.Minute, time.Second, func() error {
			var live json.RawMessage
			if err := v.API().Get(ctx, o.Path(), &live); err != nil {
				return engine.Lasting(err)
			}
			return engine.Stage(o.Ready(live)) // kube-proxy is replaced on one node after another.
		})
		if err != nil {
			return engine.Explain(err, nil, fmt.Sprintf("see 'kubectl -n kube-system describe %s' and its pods, then run the same command again", o))
		}
	}
	return nil
}

// Snapshot returns the observer that saves the backup to which a rollback refers.
func Snapshot(c *cluster.Cluster) cluster.Observer {
	return backup.Save(c, backup.Stem(c, c.UpgradePath.From.KubernetesVersion, backup.BeforeUpgrade))
}
