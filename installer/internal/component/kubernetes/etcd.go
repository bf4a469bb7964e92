package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/render/amend"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/remote"
)

// BootstrapEtcd observes that kubeadm's etcd has data before kubeadm init runs. This is the only start at which it
// may create a cluster: see kubeadm.Input. Changing its flags later would take the API away for a while.
func (c *Component) BootstrapEtcd(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	if c.State.Decisions.EtcdType != catalog.EtcdKubeadm || h.Joined() || c.State.Restoring {
		return nil, nil
	}
	pod := StaticPod{c.Cluster, h, "etcd"}
	apiServer := StaticPod{c.Cluster, h, "kube-apiserver"}
	lacking, err := converge.Lacking(ctx, h.Conn, stackedLog, pod.Path(), apiServer.Path())
	wasCutOff := slices.Equal(lacking, []string{apiServer.Path()})
	isDone := !slices.Contains(lacking, stackedLog) && !wasCutOff
	if err != nil || isDone {
		return nil, err
	}
	return engine.Do("start etcd once, to create its data", func(ctx context.Context) error {
		if err := c.startEtcdAlone(ctx, pod); err != nil {
			return err
		}
		// A kubelet removes no pod until it has reached the API: https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet.go#L2381
		if err := systemd.Control(ctx, h.Conn.Run, "stop", KubeletUnit); err != nil {
			return err
		}
		if err := pod.containers().Restart(ctx, pod.Name); err != nil {
			return err
		}
		_, err := h.Conn.Run(ctx, remote.Command{Args: []string{"rm", "-f", pod.Path()}})
		return err
	}), nil
}

func (c *Component) startEtcdAlone(ctx context.Context, pod StaticPod) error {
	h := pod.Host
	input := c.Input
	input.BootstrapsEtcd = true
	config, err := kubeadm.Init(input, node(h), kubeadm.Secrets{})
	if err != nil {
		return err
	}
	if err := state.Record(ctx, h.Conn, state.Entry{Membership: state.Joining}); err != nil {
		return err
	}
	for _, phase := range []string{"certs ca", "certs etcd-ca", "certs etcd-server", "certs etcd-peer", "kubeconfig kubelet", "etcd local", "kubelet-start"} {
		if err := c.runWith(ctx, h, config, initPhase(strings.Fields(phase)...)...); err != nil {
			return err
		}
	}
	// While etcd starts, the keys are made that kubeadm init would make first.
	for _, phase := range []string{"certs", "kubeconfig"} {
		in := invocation{Args: initPhase(phase, "all"), Config: config, Remove: servingCert}
		if err := c.runKubeadm(ctx, h, func() (invocation, error) { return in, nil }); err != nil {
			return err
		}
	}
	return c.Explain(ctx, h, engine.Until(ctx, apiLimit, 200*time.Millisecond, func() error { return pod.Healthy(ctx) }))
}

// checkEtcdData refuses a control plane whose member of kubeadm's etcd has lost its data, unless Member can replace it.
func (c *Component) checkEtcdData(ctx context.Context, h *cluster.Host) error {
	if c.State.Decisions.EtcdType != catalog.EtcdKubeadm {
		return nil
	}
	if lost, err := converge.Lacking(ctx, h.Conn, stackedLog); err != nil || len(lost) == 0 || etcd.AdminOf(c.Cluster).WorksWithout(ctx, h) {
		return err
	}
	return engine.Explain(fmt.Errorf("etcd's data is gone: there is no %s", stackedLog), nil, etcd.LostDataFix)
}

// Replaceable returns the control planes whose members of kubeadm's etcd could take their data from others.
func Replaceable(c *cluster.Cluster) []*cluster.Host {
	if c.State.Decisions.EtcdType != catalog.EtcdKubeadm || len(c.EtcdMembers()) < 2 {
		return nil
	}
	return c.EtcdMembers()
}

// Member observes that a broken member of kubeadm's etcd is replaced while the others have a quorum. Its step takes one host at a time.
func (c *Component) Member(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	admin := etcd.AdminOf(c.Cluster)
	stale, err := etcd.IsStillStale(ctx, c.Cluster, h)
	if err != nil {
		return nil, err
	}
	report, problem := admin.ProbeOn(ctx, h)
	runs := problem == nil || report.ID != 0
	if runs && !stale && !report.Learner {
		return nil, nil
	}
	lost, err := converge.Lacking(ctx, h.Conn, stackedLog)
	switch {
	case err != nil:
		return nil, err
	case !stale && !admin.WorksWithout(ctx, h): // All may just be starting.
		return nil, nil
	case stale || len(lost) > 0:
		return engine.Do("replace this member of etcd, whose data is lost or out of date, from the others", func(ctx context.Context) error { return c.admitMember(ctx, h, true) }), nil
	case report.Learner:
		return engine.Do("give this member of etcd its vote", func(ctx context.Context) error { return c.admitMember(ctx, h, false) }), nil
	}
	return engine.Do("replace this member of etcd from the others, if it does not start with its own data", func(ctx context.Context) error {
		replace, err := c.exitsAtStart(ctx, StaticPod{c.Cluster, h, "etcd"})
		if err != nil {
			return c.Explain(ctx, h, err)
		}
		return c.admitMember(ctx, h, replace)
	}), nil
}

// exitsAtStart gives a member a fresh start. A kubelet waits up to five minutes before it tries a failing container again, unless it is itself new.
// It also waits for an API server that has lost its etcd, and lets every request time out, so that is stopped too.
func (c *Component) exitsAtStart(ctx context.Context, pod StaticPod) (bool, error) {
	if err := halt(ctx, c.Cluster, pod.Host); err != nil {
		return false, err
	}
	old, err := pod.containers().Instances(ctx, pod.Name)
	if err == nil {
		err = systemd.Revive(ctx, pod.Host.Conn.Run, KubeletUnit, false)
	}
	if err != nil {
		return false, err
	}
	watch := Succession{Old: old, Tries: 2}
	err = watch.Await(ctx, pod.containers(), pod.Name, apiLimit, func() error {
		if report, err := etcd.AdminOf(c.Cluster).ProbeOn(ctx, pod.Host); !report.Learner {
			return err
		}
		return nil
	})
	if errors.Is(err, errExits) {
		return true, nil
	}
	return false, err
}

// admitMember sees a member through to its vote. With replace, its data first makes way for the others'.
func (c *Component) admitMember(ctx context.Context, h *cluster.Host, replace bool) error {
	pod := StaticPod{c.Cluster, h, "etcd"}
	setFlag := func(name, value string) error {
		return pod.Edit(ctx, func(object kubeyaml.Node) { amend.Pod(object).Set(name, amend.Values{name: value}) })
	}
	start := func(string) error { return nil }
	if replace {
		if err := halt(ctx, c.Cluster, h); err != nil {
			return err
		}
		// Should the kubelet start before the rest is done, this keeps the member from becoming a cluster by itself.
		if err := setFlag("--initial-cluster-state", "existing"); err != nil {
			return err
		}
		if err := etcd.SetAside(ctx, c.Cluster, h); err != nil {
			return err
		}
		start = func(members string) error {
			if err := setFlag("--initial-cluster", members); err != nil {
				return err
			}
			return converge.Apply(ctx, h.Conn, services(c.Cluster, h))
		}
	}
	if err := etcd.AdminOf(c.Cluster).Admit(ctx, h, start); err != nil {
		return c.Explain(ctx, h, err)
	}
	if err := c.AwaitAPI(ctx, h); err != nil {
		return err
	}
	return etcd.DropAside(ctx, c.Cluster, h)
}
