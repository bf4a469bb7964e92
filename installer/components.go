package installer

import (
	"context"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/operation/reconfigure"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/internal/catalog"
)

// components are what the steps of an install, a restore and an upgrade are made from.
type components struct {
	cluster  *cluster.Cluster
	registry *registry.Service
	harbor   *registry.Harbor
	etcd     *etcd.Component
	k8s      *kubernetes.Component
	addons   *addons.Deployer
	settings *reconfigure.Settings
	// agent keeps kkbundle itself on a host.
	agent cluster.Observer
	// initNode is that host alone, as a step takes it. Images are pushed through the seeders.
	initNode, seeders []*cluster.Host
}

// loadComponents reads the CAs and credentials that the hosts have, or makes them.
func loadComponents(ctx context.Context, s *session.Session, o ApplyOptions) (_ *components, err error) {
	c := s.Cluster
	p := &components{cluster: c, agent: cluster.Converge(s.AgentFiles), initNode: []*cluster.Host{c.InitNode}}
	if p.harbor, err = s.LoadHarbor(ctx); err != nil {
		return nil, err
	}
	if p.registry, err = s.LoadRegistry(ctx); err != nil {
		return nil, err
	}
	if p.etcd, err = etcd.Load(ctx, c); err != nil {
		return nil, err
	}
	p.seeders = only(!o.SkipPush, registry.Seeders(c)...)
	p.k8s = kubernetes.New(c)
	p.addons = addons.New(c, s.AddonOptions(p.registry, addons.Options{AllowDowngrade: o.AllowDowngrade}))
	s.WatchAddons(p.addons)
	p.settings = reconfigure.New(p.k8s)
	return p, nil
}

func (p *components) controlPlaneFiles() cluster.Observer {
	return cluster.Sequence(cluster.Converge(p.etcd.Client), cluster.Converge(p.k8s.Encryption), p.k8s.Prepare)
}

func (p *components) kubeconfigs() cluster.Observer {
	return cluster.Sequence(p.k8s.Kubeconfigs, cluster.Converge(p.k8s.RenewalTimer))
}

func (p *components) extras() cluster.Observer {
	return cluster.Sequence(kubernetes.SpreadDNS(p.cluster), p.addons.Observe(workloads.PhaseExtras))
}

func (p *components) usersAddons() cluster.Observer {
	return cluster.Sequence(p.addons.Observe(workloads.PhaseAddons, workloads.PhaseStorage, workloads.PhaseKubeSphere), p.addons.Departed)
}

// hasImages reports whether a replica of the registry is filled already.
func hasImages(c *cluster.Cluster) bool {
	return slices.ContainsFunc(registry.Replicas(c), registry.Holds)
}

// bridged returns the nodes if kkbundle routes their pods itself.
func bridged(c *cluster.Cluster) []*cluster.Host {
	return only(c.State.Decisions.Network == catalog.NetworkBridge, c.Nodes()...)
}

// only returns the items if the condition holds, and otherwise none.
func only[T any](condition bool, items ...T) []T {
	if !condition {
		return nil
	}
	return items
}
