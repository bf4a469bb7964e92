package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/render/amend"
)

// Halt returns the observer that stops a host's kubelet, its static pods and its etcd, so that their files can be replaced. Other pods go on running.
func Halt(c *cluster.Cluster) cluster.Observer {
	return func(_ context.Context, h *cluster.Host) (engine.Work, error) {
		return engine.Do("stop "+haltedParts(c, h), func(ctx context.Context) error { return halt(ctx, c, h) }), nil
	}
}

func haltedParts(c *cluster.Cluster, h *cluster.Host) string {
	return strings.Join(slices.Concat(
		only(h.Spec.IsNode(), "the kubelet"), only(h.IsControlPlane(), "the control plane"), only(slices.Contains(c.EtcdMembers(), h), "etcd"),
	), ", ")
}

func halt(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	if h.Spec.IsNode() {
		if err := haltPods(ctx, c, h); err != nil {
			return err
		}
	}
	if !slices.Contains(c.EtcdHosts(), h) {
		return nil
	}
	return systemd.Control(ctx, h.Conn.Run, "stop", etcd.Unit)
}

func haltPods(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	if err := systemd.Control(ctx, h.Conn.Run, "stop", KubeletUnit); err != nil {
		return err
	}
	// Containers outlive their daemon, and only it can end them.
	unit := c.State.Decisions.CRI().Unit
	if err := systemd.Control(ctx, h.Conn.Run, "start", unit); err != nil {
		return converge.ExplainUnit(ctx, h.Conn, unit, err)
	}
	containers := c.Containers(h)
	pods := append(StaticPods(c, h), only(c.LoadBalancer() != "", c.LoadBalancer())...)
	// The runtime finishes a start that the kubelet asked for just before it stopped, so a pass that finds nothing must follow.
	return engine.Until(ctx, time.Minute, 500*time.Millisecond, func() (running error) {
		for _, name := range slices.Backward(pods) {
			instances, err := containers.Instances(ctx, name)
			if err != nil {
				return engine.Lasting(err)
			}
			for _, one := range instances {
				if one.Running {
					running = cmp.Or(containers.Stop(ctx, one.ID, drainSeconds), fmt.Errorf("%s still runs", name))
				}
			}
		}
		return running
	})
}

// services describes a host whose etcd and kubelet run.
func services(c *cluster.Cluster, h *cluster.Host) converge.Set {
	set := converge.Set{Part: state.PartKubernetes}
	if slices.Contains(c.EtcdHosts(), h) {
		set.Units = append(set.Units, converge.Unit{Name: etcd.Unit, NoWait: true})
	}
	if h.Spec.IsNode() {
		set.Units = append(set.Units, converge.Unit{Name: KubeletUnit})
	}
	return set
}

// Resume returns the observer that undoes Halt. It waits for nothing, since no member of etcd is ready before most are.
func Resume(c *cluster.Cluster) cluster.Observer {
	return func(_ context.Context, h *cluster.Host) (engine.Work, error) {
		return engine.Do("start "+haltedParts(c, h), func(ctx context.Context) error { return converge.Apply(ctx, h.Conn, services(c, h)) }), nil
	}
}

// AwaitEtcd returns the observer that waits until a host's member of etcd is healthy.
func (c *Component) AwaitEtcd() cluster.Observer {
	return cluster.Always("wait for etcd to be healthy", func(ctx context.Context, h *cluster.Host) error {
		err := engine.Until(ctx, apiLimit, 500*time.Millisecond, func() error {
			_, err := etcd.AdminOf(c.Cluster).ProbeOn(ctx, h)
			return err
		})
		if slices.Contains(c.EtcdHosts(), h) {
			return converge.ExplainUnit(ctx, h.Conn, etcd.Unit, err)
		}
		return c.Explain(ctx, h, err)
	})
}

// AwaitServer returns the observer that waits for a control plane's API server.
func (c *Component) AwaitServer() cluster.Observer {
	return cluster.Always("wait for the API server", func(ctx context.Context, h *cluster.Host) error {
		err := c.AwaitAPI(ctx, h)
		if err == nil && h == c.InitNode {
			c.SetUp()
		}
		return err
	})
}

// RenewProxy returns the observer that restarts a node's kube-proxy, whose rules stay meanwhile. After the API has been away,
// it waits up to a minute before it asks again: https://github.com/kubernetes/client-go/blob/v0.34.3/tools/cache/reflector.go (backoffManager)
func (c *Component) RenewProxy() cluster.Observer {
	const name = "kube-proxy"
	return cluster.Always("have kube-proxy read the Services again", func(ctx context.Context, h *cluster.Host) error {
		containers := c.Containers(h)
		old, err := containers.Instances(ctx, name)
		if err != nil || len(old) == 0 || !old[0].Running {
			return err
		}
		_ = containers.Stop(ctx, old[0].ID, drainSeconds) // The kubelet may have been quicker.
		watch := Succession{Old: old}
		if err := watch.Await(ctx, containers, name, apiLimit, func() error { return nil }); err != nil {
			return converge.ExplainUnit(ctx, h.Conn, KubeletUnit, fmt.Errorf("%s: %w", name, err))
		}
		return nil
	})
}

// AwaitLeaders returns the observer that waits until the controllers and the scheduler are at work.
// They are healthy long before that, while they wait for the leases of their predecessors to run out.
func (c *Component) AwaitLeaders() cluster.Observer {
	return cluster.Always("wait for the controllers and the scheduler to be at work", func(ctx context.Context, h *cluster.Host) error {
		var group errgroup.Group
		for _, name := range []string{"kube-controller-manager", "kube-scheduler"} {
			group.Go(func() error { return c.awaitLeader(ctx, h, name) })
		}
		return c.Explain(ctx, h, group.Wait())
	})
}

func (c *Component) awaitLeader(ctx context.Context, h *cluster.Host, name string) error {
	own, err := StaticPod{c.Cluster, h, name}.read(ctx)
	if err != nil || amend.Pod(own[0]).Values()["--leader-elect"] == "false" {
		return err
	}
	first := ""
	return engine.Until(ctx, apiLimit, 500*time.Millisecond, func() error {
		var lease struct{ Spec struct{ RenewTime string } }
		if err := c.API().Get(ctx, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"+name, &lease); err != nil {
			return err
		}
		if first = cmp.Or(first, lease.Spec.RenewTime); first == lease.Spec.RenewTime {
			return fmt.Errorf("no %s has taken the lead", name)
		}
		return nil
	})
}
