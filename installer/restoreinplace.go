package installer

import (
	"context"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/network"
	"kkbundle.dev/kkbundle/installer/internal/component/system"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/operation/reconfigure"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/manifest"
)

// RestoreInPlace puts etcd back to a backup on the hosts as they are. It needs no bundle.
// Backup may be HOST:PATH; if it is empty, the newest good scheduled backup is taken.
func RestoreInPlace(ctx context.Context, o RestoreOptions) error {
	s, err := session.Attach(ctx, o.Options, state.RestoreInPlace)
	if err != nil {
		return err
	}
	defer s.Close()
	b, err := s.PlanRestoreInPlace(ctx, o.Backup, backup.Keys{IdentityFiles: o.IdentityFiles, PassphraseFile: o.PassphraseFile, Prompt: o.Prompt})
	if err != nil {
		return err
	}
	if b != nil {
		defer b.Close()
	}
	rebuild := backup.Rebuild{Cluster: s.Cluster, Backup: b}
	if err := s.Execute(ctx, func() (*cluster.Steps, error) { return inPlaceSteps(ctx, s, rebuild) }); err != nil || !s.Proceeded() {
		return err
	}
	if err := saveKubeconfig(ctx, s, o.KubeconfigOut); err != nil {
		return err
	}
	s.Sayf("the data that was replaced is %s", rebuild.Kept())
	if down := s.Unreached(); len(down) > 0 {
		s.Sayf("restored without %s: run 'kkbundle install' as soon as a host is back, or 'kkbundle delete node' if it is lost", strings.Join(down, ", "))
	}
	if s.Cluster.State.Unfinished != nil || s.Cluster.State.RollingBack != nil {
		s.Sayf("etcd is restored, and the upgrade is still unfinished: finish it, or go back with 'kkbundle upgrade --rollback'")
		return nil
	}
	sayReady(s)
	return nil
}

func inPlaceSteps(ctx context.Context, s *session.Session, rebuild backup.Rebuild) (*cluster.Steps, error) {
	c := s.Cluster
	progress, err := rebuild.Progress(ctx)
	if err != nil {
		return nil, err
	}
	k8s := kubernetes.New(c)
	settings := reconfigure.OfHosts(k8s)
	initNode := []*cluster.Host{c.InitNode}
	servers := cluster.Union(c.ControlPlanes(), rebuild.Members())
	// A control plane that comes back has the old data, and two of them a quorum for it.
	turnsAway := slices.ContainsFunc(s.Unreached(), func(name string) bool { return s.File.Host(name).HasRole(manifest.RoleControlPlane) })

	l := &cluster.Steps{Lockstep: true}
	l.Add("stage", rebuild.Members(), rebuild.Stage)
	s.AddSave(l)
	claim(l, c, c.State)
	l.Add("stop", only(!progress.Swapped, servers...), kubernetes.Halt(c))
	l.Add("newcomers", only(!progress.Swapped, c.Nodes()...), rebuild.Newcomer)
	l.Add("swap", rebuild.Members(), rebuild.Swap)
	l.Add("start", servers, kubernetes.Resume(c))
	l.Add("etcd", rebuild.Members(), k8s.AwaitEtcd())
	l.Add("webhooks", initNode, k8s.ExemptFromWebhooks())
	l.Add("control-plane", c.ControlPlanes(), k8s.AwaitServer())
	l.Add("hosts", only(turnsAway, c.Hosts...), cluster.Sequence(system.EtcHosts(c), system.PodHosts(c)))
	l.Add("restart", c.Nodes(), rebuild.Kubelets())
	l.Add("kubelets", c.Nodes(), cluster.Sequence(k8s.Heard(), cluster.Always("give the node its role", k8s.Mark)))
	l.Add("balancer", only(turnsAway, settings.Order()...), addons.ForLoadBalancers(c).Rebalance)
	l.Add("proxy", c.Nodes(), k8s.RenewProxy())
	l.Add("nodes", initNode, rebuild.Departed(s.Unreached()))
	l.Add("controllers", initNode, k8s.AwaitLeaders())
	l.Add("labels", c.Nodes(), cluster.Later("check the node's labels and taints", kubernetes.Labels(c)))
	l.Add("bridge", bridged(c), cluster.Later("check the routes to the other nodes' pods", network.Bridge(c)))
	l.Add("settings", c.ControlPlanes(), cluster.Later("check that the API server knows the hosts as they are", settings.Node))
	l.Add("cluster-settings", initNode, cluster.Later("check that kubeadm's settings name the hosts as they are", settings.Shared))
	l.Add("check", c.Nodes(), kubernetes.Works(c))
	l.Add("network-ready", only(len(s.Unreached()) == 0, c.Nodes()...), kubernetes.NetworkPod(c)) // One that has no peer left may never be ready.
	l.Add("webhooks-back", initNode, k8s.EndExemption())
	l.Add("restored", c.Hosts, writeState("record that the restore has finished", s.Finished()))
	l.Add("tidy", rebuild.Members(), rebuild.Tidy)
	l.Add("first-backup", backup.Hosts(c), backup.Current(c))
	return l, nil
}
