package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/remote"
)

// readyTimeout is how long a workload may go without progress.
const readyTimeout = 5 * time.Minute

// awaiting returns the work of waiting for a workload, unless it is ready and will stay as it is.
func (d *Deployer) awaiting(ctx context.Context, w workloads.Workload, changes bool) engine.Work {
	j := judge{api: d.api()}
	if len(w.Wait) == 0 {
		return nil
	}
	if !changes && d.Up() && j.check(ctx, w.Wait) == nil {
		return nil
	}
	return engine.Do("wait for "+w.Name, func(ctx context.Context) error { return d.awaitWorkload(ctx, j, w, d.options.Timeout) })
}

// awaitWorkload takes an addon back that does not become ready. limit is as for await.
func (d *Deployer) awaitWorkload(ctx context.Context, j judge, w workloads.Workload, limit time.Duration) error {
	j.unsticks = w.Addon != nil
	j.patience = w.Timeout
	cause := d.await(ctx, j, w.Wait, limit)
	if cause == nil {
		return nil
	}
	if errors.Is(cause, workloads.ErrFailed) { // Once the Job is deleted, the next run must create it again, and not take it for done.
		applied, err := d.readState(ctx)
		if err = cmp.Or(err, d.writeState(ctx, applied.keyOf(w), "failed")); err != nil {
			return errors.Join(cause, err)
		}
	}
	return d.rollBack(ctx, w, cause)
}

// await waits for the objects, and shows meanwhile what holds them up. A limit is exact. With none, they get for as long as they make progress.
func (d *Deployer) await(ctx context.Context, j judge, objects []workloads.Object, limit time.Duration) error {
	shown := ""
	try := func() error {
		err := j.check(ctx, objects)
		if err != nil && err.Error() != shown {
			shown = err.Error()
			remote.Note(ctx, shown)
		}
		if stuck, ok := errors.AsType[*notReady](err); ok && limit == 0 {
			stuck.progress = engine.Stage(stuck.progress)
		}
		if errors.Is(err, workloads.ErrFailed) {
			return engine.Lasting(err)
		}
		return err
	}
	if limit > 0 {
		ctx = engine.WithBusy(ctx, nil)
	}
	err := engine.Until(ctx, cmp.Or(limit, j.patience, readyTimeout), time.Second, try)
	// Pods that were ready in time still get to show that they keep running.
	if stuck, ok := errors.AsType[*notReady](err); ok && stuck.isYoung && limit > 0 {
		err = engine.Until(ctx, steadyAfter+2*time.Second, time.Second, try)
	}
	return j.explain(ctx, err)
}

// steadyJudge counts only the containers that have kept running.
func (d *Deployer) steadyJudge() judge {
	return judge{api: d.api(), unproven: func(c kube.ContainerStatus) bool { return isUnsteady(c, d.InitNode.Now()) }}
}

// AddonsReady observes that the pods of every addon run, and go on running. That ends its trial.
func (d *Deployer) AddonsReady(ctx context.Context, _ *cluster.Host) (work engine.Work, err error) {
	all := d.byAddon()
	applied := appliedState{}
	if d.Up() && len(all) > 0 {
		if applied, err = d.readState(ctx); err != nil {
			return nil, err
		}
	}
	for _, parts := range all {
		proven, err := d.lookAt(ctx, parts, applied)
		if err != nil {
			return nil, fmt.Errorf("addon %s: %w", parts[0].Addon.Name, err)
		}
		if !proven {
			work.Add("wait for addon "+parts[0].Addon.Name, func(ctx context.Context) error { return d.prove(ctx, parts, applied) })
		}
	}
	return d.locked(work), nil
}

// byAddon returns the workloads of each addon.
func (d *Deployer) byAddon() (all [][]workloads.Workload) {
	for _, w := range d.of(workloads.PhaseAddons) {
		if len(all) == 0 || all[len(all)-1][0].Addon != w.Addon {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], w)
	}
	return all
}

// lookAt sets what each part of an addon waits for, and reports whether there is nothing to wait for or to record.
func (d *Deployer) lookAt(ctx context.Context, parts []workloads.Workload, applied appliedState) (proven bool, _ error) {
	proven = true
	for i := range parts {
		w := &parts[i]
		switch {
		case w.When == workloads.Never || w.Definitions:
			w.Wait = nil
		case w.Chart != nil:
			live, err := d.release(ctx, w.Chart)
			if err != nil {
				return false, err
			}
			w.Wait = live.awaited()
		}
		runs := d.Up() && d.steadyJudge().check(ctx, w.Wait) == nil
		isReady := runs || len(w.Wait) == 0
		proven = proven && isReady && applied.about(applied.keyOf(*w)).Trial == nil
	}
	return proven, nil
}

func (d *Deployer) prove(ctx context.Context, parts []workloads.Workload, applied appliedState) error {
	if d.deadline.IsZero() { // All were applied before, so they share the time.
		d.deadline = time.Now().Add(d.options.Timeout)
	}
	for _, w := range parts {
		limit := time.Duration(0)
		if d.options.Timeout > 0 {
			limit = max(time.Until(d.deadline), time.Second)
		}
		if err := d.awaitWorkload(ctx, d.steadyJudge(), w, limit); err != nil {
			return err
		}
	}
	for _, w := range parts {
		key := applied.keyOf(w)
		if a := applied.about(key); a.Trial != nil {
			a.Failed = nil
			if err := d.endTrial(ctx, w, key, applied.of(key), a); err != nil {
				return err
			}
		}
	}
	return nil
}

// proveOthers leaves no broken change in place only because something else has failed first. That may even be the cause.
func (d *Deployer) proveOthers(ctx context.Context, failed *workloads.Addon) {
	if d.isFailing || ctx.Err() != nil {
		return
	}
	d.isFailing = true
	applied, _ := d.readState(ctx) // Without it, the next run does this.
	for _, parts := range d.byAddon() {
		canGoBack := slices.ContainsFunc(parts, func(w workloads.Workload) bool {
			t := applied.about(applied.keyOf(w)).Trial
			return t != nil && t.Reversible && applied.of(applied.keyOf(w)) == t.Of
		})
		if !canGoBack || parts[0].Addon == failed {
			continue
		}
		_, err := d.lookAt(ctx, parts, applied)
		if err == nil {
			err = d.prove(ctx, parts, applied)
		}
		if err != nil && ctx.Err() == nil {
			d.Notef("addon %s has failed too: %v", parts[0].Addon.Name, err)
		}
	}
}

// allExist reports whether none of the objects has been deleted. A Job or a Pod may be gone because its work is done.
func (d *Deployer) allExist(ctx context.Context, refs []kube.Ref) (bool, error) {
	return d.api().Resources().AllExist(ctx, slices.DeleteFunc(refs, func(ref kube.Ref) bool { return workloads.Object{Kind: ref.Kind}.MayEnd() }))
}
