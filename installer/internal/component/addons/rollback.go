package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/remote"
)

// rollBack takes back all that is on trial of the addon that a workload belongs to, and waits for the earlier version.
// It returns the cause with the outcome.
func (d *Deployer) rollBack(ctx context.Context, failed workloads.Workload, cause error) error {
	if failed.Addon == nil || ctx.Err() != nil || errors.Is(cause, remote.ErrDisconnected) {
		return cause
	}
	applied, err := d.readState(ctx)
	var reverted []string
	var objects []workloads.Object
	for _, w := range slices.Backward(d.all) {
		key := applied.keyOf(w)
		t := applied.about(key).Trial
		if err != nil || w.Addon != failed.Addon || t == nil || !t.Reversible {
			continue
		}
		remote.Note(ctx, "rolling back "+w.Name)
		var back reversal
		if w.Chart != nil {
			back, err = d.revertChart(ctx, w, t)
		} else {
			back, err = d.revertYAML(ctx, key, t)
		}
		t.Was.Name = w.Name
		t.Was.Failed = map[string]string{}
		maps.Copy(t.Was.Failed, applied.about(key).Failed)
		maps.Copy(t.Was.Failed, applied.about(key).Digests)
		if err == nil {
			err = d.endTrial(ctx, w, key, cmp.Or(t.Sum, unfinished), t.Was)
		}
		if back.to != "" {
			reverted = append(reverted, back.to)
			objects = append(objects, back.objects...)
			d.noteMoved(t.Was)
		}
	}
	d.proveOthers(ctx, failed.Addon)
	switch {
	case err != nil:
		return amend(cause, fmt.Sprintf("it could not be rolled back: %v", err), "")
	case len(reverted) == 0:
		return cause
	}
	outcome := fmt.Sprintf("addon %s is rolled back to %s", failed.Addon.Name, strings.Join(reverted, " and "))
	if failed.When != workloads.Never {
		j := d.steadyJudge()
		j.unsticks = true
		if err := d.await(ctx, j, objects, max(d.options.Timeout, leastRollbackWait)); err != nil {
			return amend(cause, fmt.Sprintf("%s, which is not ready either: %v", outcome, err), "")
		}
		outcome += ", which is ready"
	}
	return amend(cause, outcome, "correct the new version or its values, then deploy again; the earlier version runs meanwhile")
}

// leastRollbackWait is for pods that have to stop before the earlier ones can start. A short --timeout is meant for the new version.
const leastRollbackWait = 2 * time.Minute

// amend adds an outcome to a failure, and replaces its fix if one is given.
func amend(cause error, outcome, fix string) error {
	var amended engine.Explained
	if explained, ok := errors.AsType[*engine.Explained](cause); ok {
		amended = *explained
	}
	amended.Cause = fmt.Errorf("%w; %s", cause, outcome)
	amended.Fix = cmp.Or(fix, amended.Fix)
	return &amended
}

func (d *Deployer) noteMoved(was about) {
	for _, image := range moved(was.Digests, d.retarget) {
		if !slices.Contains(was.Pinned, image) {
			d.Notef("the tag %s now stands for the image that failed, which a node would pull if it lacks the earlier one: deploy the earlier bundle again to put the tag back", image)
		}
	}
}

// A reversal is what a workload has gone back to. It is empty if nothing had been changed.
type reversal struct {
	to      string
	objects []workloads.Object
}

// revertChart also gives t.Was the revision that results.
func (d *Deployer) revertChart(ctx context.Context, w workloads.Workload, t *trial) (back reversal, _ error) {
	live, err := d.release(ctx, w.Chart)
	if err == nil && live.Revision != t.Revision {
		if err := d.helmRollback(ctx, live, t.Revision); err != nil {
			return back, err
		}
		live, err = d.release(ctx, w.Chart)
		back = reversal{live.Chart.Metadata.String(), live.awaited()}
	}
	t.Was.Release = &installedRelease{w.Chart.Release, w.Chart.Namespace, live.uid}
	return back, err
}

func (d *Deployer) revertYAML(ctx context.Context, key string, t *trial) (reversal, error) {
	before, err := d.readSnapshot(ctx, key)
	if err != nil {
		return reversal{}, err
	}
	objects := before.objects()
	t.Was.Objects = workloads.Awaited(objects, "default")
	// An earlier Job is not run again.
	if err := d.deleteChangedJobs(ctx, objects, true); err != nil {
		return reversal{}, err
	}
	if objects = slices.DeleteFunc(objects, isJob); len(objects) > 0 {
		yaml, err := objects.Marshal()
		if err = cmp.Or(err, d.api().Apply(ctx, yaml)); err != nil {
			return reversal{}, err
		}
	}
	return reversal{"its earlier YAML", t.Was.Objects}, d.deleteAll(ctx, before.Absent)
}
