package installer

import (
	"context"
	"fmt"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/network"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/operation/upgrade"
	"kkbundle.dev/kkbundle/installer/internal/session"
)

// Rollback returns every host to the versions from before the last upgrade, finished or not. The bundle is the old one.
func Rollback(ctx context.Context, o UpgradeOptions) error {
	s, err := o.start(ctx, state.UpgradeRollback)
	if err != nil {
		return err
	}
	defer s.Close()
	written := s.File.Spec.Kubernetes.Version
	b, err := s.PlanRollback(ctx)
	if err != nil {
		return err
	}
	defer b.Close()
	o.AllowDowngrade = true
	if err := s.Execute(ctx, func() (*cluster.Steps, error) { return rollbackSteps(ctx, s, o, b) }); err != nil || !s.Proceeded() {
		return err
	}
	return handOverVersion(ctx, s, o.KubeconfigOut, written)
}

// rollbackSteps takes an upgrade's steps backwards, so that no kubelet or controller is newer than its API server.
// Hosts that cannot serve meanwhile are halted, and go back at once: all of them, if etcd's data does.
func rollbackSteps(ctx context.Context, s *session.Session, o UpgradeOptions, b *backup.Backup) (*cluster.Steps, error) {
	c := s.Cluster
	p, err := loadComponents(ctx, s, o.ApplyOptions)
	if err != nil {
		return nil, err
	}
	r, err := upgrade.NewRollback(ctx, c, pace(c, o), b.EtcdVersion)
	if err != nil {
		return nil, err
	}
	rebuild := backup.Rebuild{Cluster: c, Backup: b}
	restores := c.State.Rebuilding != nil
	var rebuilt, halted []*cluster.Host
	if restores {
		rebuilt = rebuild.Members()
		halted = cluster.Union(c.Nodes(), rebuilt)
	} else {
		halted = r.Broken(ctx)
	}
	downgrades := !restores && r.Downgrades(ctx)
	isOffline := len(cluster.Without(c.ControlPlanes(), halted...)) == 0
	whenUp := func(what string, observe cluster.Observer) cluster.Observer {
		if isOffline {
			return cluster.Later(what, observe)
		}
		return observe
	}
	begun := c.State
	begun.Decisions = s.Recorded.Decisions
	begun.Unfinished = s.Recorded.Unfinished
	ofKubernetes := only(r.ChangesKubernetes(), c.InitNode)

	l := &cluster.Steps{Lockstep: true}
	s.AddSave(l)
	claim(l, c, begun)
	l.Add("push", p.seeders, p.registry.Seed)
	l.Add("fetch", c.Nodes(), r.Fetch())
	l.Add("etcd-whole", only(downgrades, c.EtcdHosts()...), cluster.Sequence(p.etcd.Start, p.etcd.Member)).OneAtATime()
	l.Add("etcd-whole", only(downgrades, kubernetes.Replaceable(c)...), p.k8s.Member).OneAtATime()
	l.Add("etcd-downgrade", only(downgrades, c.InitNode), r.Downgrade())
	l.Add("etcd-files", c.EtcdHosts(), cluster.Converge(p.etcd.Files))
	l.Add("etcd-start", only(!restores, c.EtcdHosts()...), p.etcd.Start)
	l.Add("etcd", only(!restores, c.EtcdHosts()...), r.Member()).OneAtATime()

	l.Add("stage", rebuilt, rebuild.Stage)
	l.Add("stop", halted, kubernetes.Halt(c))
	l.Add("newcomers", only(restores, c.Nodes()...), rebuild.Newcomer)
	l.Add("files", cluster.Among(c.Nodes(), halted), r.Halted())
	l.Add("swap", rebuilt, rebuild.Swap)
	l.Add("start", halted, kubernetes.Resume(c))
	l.Add("etcd-ready", rebuilt, p.k8s.AwaitEtcd())
	l.Add("webhooks", only(isOffline, c.InitNode), p.k8s.ExemptFromWebhooks())
	l.Add("api", cluster.Among(c.ControlPlanes(), halted), p.k8s.AwaitServer())
	l.Add("restart", only(restores, c.Nodes()...), rebuild.Kubelets())
	l.Add("kubelets", cluster.Among(c.Nodes(), halted), p.k8s.Heard())
	l.Add("proxy", only(isOffline && !r.ChangesKubernetes(), c.Nodes()...), p.k8s.RenewProxy())
	l.Add("nodes", only(restores, c.InitNode), rebuild.Departed(nil))

	l.Add("roles", only(r.ChangesKubernetes() || restores, c.Nodes()...), cluster.Always("give the node what the old kubeadm expects of it", p.k8s.Mark))
	l.Add("system-pods", ofKubernetes, p.k8s.RollBackObjects())
	l.Add("network", p.initNode, whenUp("roll back DNS's settings and the network plugin", p.addons.Network))
	l.Add("bridge", only(restores, bridged(c)...), cluster.Later("check the routes to the other nodes' pods", network.Bridge(c)))
	for i, batch := range r.Order(ctx) {
		l.Add(fmt.Sprint("nodes-", i+1), batch, whenUp("roll back the runtime and the kubelet", r.Node))
	}
	l.Add("system-pods-ready", ofKubernetes, r.SystemPods)
	l.Add("network-ready", p.initNode, whenUp("wait for the network plugin", p.addons.NetworkReady))
	l.Add("control-plane", cluster.Without(c.ControlPlanes(), halted...), p.k8s.RollBack(false)).OneAtATime()
	l.Add("reported", only(r.ChangesKubernetes(), c.ControlPlanes()...), p.k8s.AwaitMirrors())
	l.Add("controllers", ofKubernetes, p.k8s.AwaitLeaders())
	l.Add("labels", c.Nodes(), whenUp("check the node's labels and taints", kubernetes.Labels(c)))
	l.Add("kubeconfig", c.ControlPlanes(), p.kubeconfigs())
	l.Add("check", c.Nodes(), whenUp("wait for the node, its system pods and cluster DNS to work", kubernetes.Health(c)))
	l.Add("webhooks-back", only(isOffline || s.Recorded.RollingBack != nil, c.InitNode), p.k8s.EndExemption())
	l.Add("rolled-back", only(c.State.RollingBack != nil, c.Hosts...), writeState("record the old versions", s.Finished()))
	l.Add("tidy", rebuilt, rebuild.Tidy)
	l.Add("first-backup", backup.Hosts(c), backup.Current(c))
	l.Add("extras", p.initNode, whenUp("roll back the cluster's own extras", p.extras()))
	l.Add("addons", p.initNode, whenUp("apply the addons", p.usersAddons()))
	l.Add("addons-ready", p.initNode, whenUp("wait for the addons", p.addons.AddonsReady))
	return l, nil
}
