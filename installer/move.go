package installer

import (
	"context"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/firewall"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/network"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/component/system"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/certs"
	"kkbundle.dev/kkbundle/installer/internal/operation/move"
	"kkbundle.dev/kkbundle/installer/internal/operation/reconfigure"
	"kkbundle.dev/kkbundle/installer/internal/session"
)

// MoveOptions are what Move takes besides.
type MoveOptions struct {
	Options
	// KubeconfigOut is where the administrator's new kubeconfig goes. The default is kubeconfig-<cluster name>.
	KubeconfigOut string
}

// Move gives a cluster the addresses that the file has, and its hosts have already. It needs no bundle.
func Move(ctx context.Context, o MoveOptions) error {
	s, err := session.Attach(ctx, o.Options, state.MoveCommand)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.PlanMove(ctx); err != nil {
		return err
	}
	if err := s.Execute(ctx, func() (*cluster.Steps, error) { return moveSteps(ctx, s) }); err != nil || !s.Proceeded() {
		return err
	}
	if err := saveKubeconfig(ctx, s, o.KubeconfigOut); err != nil {
		return err
	}
	sayReady(s)
	return nil
}

func moveSteps(ctx context.Context, s *session.Session) (*cluster.Steps, error) {
	c := s.Cluster
	service, err := loadRunningRegistry(ctx, s)
	if err != nil {
		return nil, err
	}
	store, err := etcd.Load(ctx, c)
	if err != nil {
		return nil, err
	}
	renewal, err := certs.Load(ctx, c)
	if err != nil {
		return nil, err
	}
	m := move.Of(c)
	k8s := kubernetes.New(c)
	settings := reconfigure.OfHosts(k8s)
	balancers := addons.ForLoadBalancers(c)
	// With no address of a node or a member to change, only what follows from the list of hosts is left, such as a registry host's or a load balancer's.
	moves := c.State.Moving != nil
	ifMoving := func(hosts ...*cluster.Host) []*cluster.Host { return only(moves, hosts...) }
	whenUp := func(what string, observe cluster.Observer) cluster.Observer {
		if moves || !c.Up() {
			return cluster.Later(what, observe)
		}
		return observe
	}
	stopped := m.Stopped()
	movedNodes := cluster.Among(c.Nodes(), m.Moved())
	initNode := []*cluster.Host{c.InitNode}

	l := &cluster.Steps{Lockstep: true}
	l.Add("certificates", m.Unchanged(), renewal.Expired)
	claim(l, c, c.State)
	l.Add("os", c.Hosts, cluster.Sequence(system.EtcHosts(c), system.PodHosts(c), system.TimeSources(c)))
	l.Add("security", c.Hosts, firewall.Open(c))
	l.Add("registry", registry.Replicas(c), service.Readdress).OneAtATime()
	l.Add("stop", cluster.Union(m.Unchanged(), m.Relayed()), kubernetes.Halt(c))
	l.Add("files", m.Unchanged(), m.Files(cluster.Converge(store.Certificates), cluster.Converge(balancers.KeptLoadBalancer)))
	l.Add("routes", ifMoving(c.Nodes()...), network.ServiceRoute(c))
	l.Add("etcd-relay", m.Relayed(), cluster.Sequence(m.Relay, kubernetes.Resume(c)))
	l.Add("etcd-relay-ready", m.Relayed(), k8s.AwaitEtcd())
	l.Add("etcd-members", only(len(m.Relayed()) > 0, c.InitNode), m.Members)
	l.Add("etcd-direct", ifMoving(c.EtcdMembers()...), m.Direct)
	l.Add("start", stopped, kubernetes.Resume(c))
	l.Add("etcd-members", only(m.ChangesMembers() && len(m.Relayed()) == 0, c.InitNode), m.Members)
	l.Add("etcd", ifMoving(c.EtcdMembers()...), k8s.AwaitEtcd())
	l.Add("webhooks", only(m.Offline, c.InitNode), k8s.ExemptFromWebhooks())
	l.Add("control-plane", only(moves || !c.Up(), c.ControlPlanes()...), k8s.AwaitServer())
	l.Add("balancer", cluster.Without(settings.Order(), stopped...), balancers.Rebalance)
	l.Add("kubelets", cluster.Among(c.Nodes(), stopped), k8s.Heard())
	l.Add("proxy", only(m.Offline, cluster.Without(c.Nodes(), movedNodes...)...), k8s.RenewProxy())
	l.Add("bridge", bridged(c), whenUp("route to the other nodes' pods", network.Bridge(c)))
	l.Add("network", movedNodes, m.Forget())
	l.Add("endpoint", initNode, m.Endpoint)
	l.Add("controllers", only(m.Offline, c.InitNode), k8s.AwaitLeaders())
	l.Add("pods", movedNodes, m.Pods())
	l.Add("settings", c.ControlPlanes(), whenUp("have the API server know the hosts as they now are", settings.Node)).OneAtATime()
	l.Add("cluster-settings", initNode, whenUp("give kubeadm and kube-proxy the new addresses", settings.Shared))
	l.Add("check", c.Nodes(), whenUp("wait for the node, its system pods and cluster DNS to work", kubernetes.Health(c)))
	l.Add("network-ready", movedNodes, kubernetes.NetworkPod(c))
	l.Add("webhooks-back", only(m.Offline, c.InitNode), k8s.EndExemption())
	l.Add("moved", ifMoving(c.Hosts...), writeState("record that the move has finished", s.Finished()))
	l.Add("tidy", stopped, move.Tidy())
	return l, nil
}
