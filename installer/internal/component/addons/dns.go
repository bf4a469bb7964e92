package addons

import (
	"context"
	"errors"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
)

const rollLimit = 2 * time.Minute

// guardDNS makes the work on a CoreDNS that is ready wait for its new pods, and put the old Corefile back if they
// do not start. The last old pod would otherwise hide the fault until it restarts.
func (d *Deployer) guardDNS(ctx context.Context, w workloads.Workload, work engine.Work, applied appliedState) engine.Work {
	if len(work) == 0 || applied.of(w.Name) == "" || len(d.awaiting(ctx, w, false)) > 0 {
		return work
	}
	w.Timeout = rollLimit
	path := kube.SystemPath("configmaps", "coredns")
	return engine.Do("apply "+w.Name+", and restart its pods one by one", func(ctx context.Context) error {
		var old kube.ConfigMap
		if err := d.api().Get(ctx, path, &old); err != nil && !errors.Is(err, kube.ErrNotFound) {
			return err
		}
		if err := work.Apply(ctx); err != nil {
			return err
		}
		cause := d.awaitDNS(ctx, w)
		if cause == nil || ctx.Err() != nil || old.Data == nil {
			return cause
		}
		err := errors.Join(d.writeState(ctx, w.Name, applied.of(w.Name)), d.api().Patch(ctx, path, kube.ConfigMap{Data: old.Data}))
		if err == nil {
			_, err = d.api().Kubectl(ctx, nil, "--namespace", w.Restart[0].Namespace, "rollout", "restart", w.Restart[0].String())
		}
		if err == nil {
			err = d.awaiting(ctx, w, true).Apply(ctx)
		}
		return cluster.RolledBack(cause, err, "dns.coredns")
	}).Rolling()
}

// awaitDNS waits for CoreDNS to have rolled, and gives up on a pod that keeps exiting.
func (d *Deployer) awaitDNS(ctx context.Context, w workloads.Workload) error {
	return engine.Until(ctx, rollLimit, time.Second, func() error {
		if len(d.awaiting(ctx, w, false)) == 0 {
			return nil
		}
		pods, err := d.api().DNSPods(ctx)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			for _, c := range pod.Status.ContainerStatuses {
				if h := d.Host(pod.Spec.NodeName); h != nil && c.State.Waiting != nil && c.State.Waiting.Reason == "CrashLoopBackOff" {
					log := d.Containers(h).Log(ctx, c.Name)
					return engine.Lasting(engine.Explain(errors.New("CoreDNS exits as soon as it starts"), log, ""))
				}
			}
		}
		return errors.New("CoreDNS's new pods are not ready")
	})
}
