package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
)

// A chartChange takes a release to the chart and the values of a workload.
type chartChange struct {
	*Deployer
	w        workloads.Workload
	files    workloads.ChartFiles
	retarget workloads.Retarget
	key, sum string
	applied  appliedState
	was      about
	// startsOver means that the release is one whose first install did not end. helm would upgrade that, and skip the hooks of an install.
	startsOver bool
}

func (d *Deployer) chart(ctx context.Context, w workloads.Workload, applied appliedState) (engine.Work, error) {
	c := w.Chart
	key := applied.keyOf(w)
	change := &chartChange{Deployer: d, w: w, key: key, applied: applied}
	version, err := change.identify()
	if err != nil {
		return nil, err
	}
	was := applied.before(key, change.sum)
	change.was = was
	change.retarget = d.retargetFor(ctx, w, was, applied.of(key) != change.sum)
	live, err := d.release(ctx, c)
	if err != nil {
		return nil, err
	}
	whole, err := d.allExist(ctx, live.refs())
	ours := isOurs(live, was, version)
	switch {
	case err != nil:
		return nil, err
	case live.isDeployed() && d.mayBeInherited(w, applied):
		return d.describing(d.keep(w, key, change.sum), applied, key, change.describeRelease(was, live)), nil
	case ours && whole && applied.of(key) == change.sum && !d.isStale(was, change.retarget, live.everything()):
		return d.describing(nil, applied, key, change.describeRelease(was, live)), nil
	}
	serving, err := live.serving(ctx, d.api)
	if err != nil {
		return nil, err
	}
	if t, isNew := d.openTrial(ctx, applied, key, live.awaited()); !isNew && t.Reversible && serving.Revision > 0 {
		serving.Chart.Metadata.Version = t.Version // Going back from a version that has never worked is no downgrade.
	}
	if serving.isNewerThan(version) && !d.options.AllowDowngrade {
		return nil, d.downgrade(fmt.Errorf("the release %s runs %s of its chart, and %s is older", c.Release, serving.Chart.Metadata.Version, c.Source))
	}
	if err := d.refuseReplaced(w, was, change.sum); err != nil {
		return nil, err
	}
	return change.plan(ctx, live, !ours && was.Release != nil && was.Trial == nil)
}

// identify sets the hash of what is to be applied, and returns the chart's version. It reads no chart of the bundle, which a delta may lack.
func (c *chartChange) identify() (version string, err error) {
	chart := c.w.Chart
	sum := chart.Source.File.SHA256
	version = chart.Source.File.Version
	if !chart.Source.InBundle() {
		if c.files, err = workloads.ReadChart(chart.Source, nil); err != nil {
			return "", err
		}
		archive, notAFile := os.ReadFile(chart.Source.LocalPath)
		if notAFile != nil {
			archive = c.files.Archive()
		}
		sum = converge.Hash(archive)
		version = c.files.Versions().Version
	}
	c.sum = converge.Hash(slices.Concat([]byte(sum+chart.Namespace+"\n"), chart.Values))
	return version, nil
}

func (c *chartChange) plan(ctx context.Context, live release, changedByHand bool) (work engine.Work, err error) {
	chart := c.w.Chart
	if c.files == nil {
		if c.files, err = workloads.ReadChart(chart.Source, c.Bundle.Open); err != nil {
			return nil, err
		}
	}
	serving, err := live.serving(ctx, c.api)
	if err != nil {
		return nil, err
	}
	isOurFirst := c.was.Trial != nil && c.was.Trial.IsInstall && live.status != "uninstalled"
	if neverWorked := live.Revision > 0 && live.lastDeployed == 0; neverWorked {
		c.startsOver = isOurFirst || live.status == "pending-install"
	}
	if c.startsOver {
		what := fmt.Sprintf("recover the release %s, whose first install did not end (%s): it starts over, and its volumes and Secrets stay", chart.Release, live.status)
		work.Add(what, func(ctx context.Context) error { return c.startOver(ctx, live) })
	} else if live.isStuck() {
		what := fmt.Sprintf("recover the release %s, whose revision %d is stuck in %s", chart.Release, live.Revision, live.status)
		work.Add(what, func(ctx context.Context) error { return c.editRevision(ctx, live, markFailed) })
	}
	what := fmt.Sprintf("install %s %s as the release %s in %s", c.files.Name(), c.files.Versions(), chart.Release, chart.Namespace)
	if serving.Revision > 0 && serving.Chart.Metadata == c.files.Versions() {
		what = fmt.Sprintf("change the release %s in %s, which stays at %s", chart.Release, chart.Namespace, c.files.Versions())
	} else if serving.Revision > 0 {
		what = fmt.Sprintf("upgrade the release %s in %s from %s to %s", chart.Release, chart.Namespace, serving.Chart.Metadata, c.files.Versions())
	}
	if changedByHand && live.isDeployed() {
		what += fmt.Sprintf(", in place of its revision %d, which was made by other means", live.Revision)
	}
	return append(work, engine.Change{What: what, Details: c.preview(ctx, live, serving), Apply: c.run}), nil
}

// startOver forgets the release, whose objects the next install takes over. If the chart or its values differ, it deletes them first:
// helm would leave in them the fields that only the failed attempt had.
func (c *chartChange) startOver(ctx context.Context, live release) error {
	if t := c.was.Trial; t != nil && t.IsInstall && t.Of != c.sum {
		doomed := slices.DeleteFunc(live.refs(), func(ref kube.Ref) bool { return ref.Kind == "Secret" }) // A volume may need a generated password.
		if err := c.deleteAll(ctx, doomed); err != nil {
			return err
		}
	}
	return c.api().Delete(ctx, releasePath(live.Namespace, live.Name, ""))
}

func (c *chartChange) run(ctx context.Context) error {
	live, err := c.recover(ctx)
	if err != nil {
		return err
	}
	files := c.files
	if c.w.Addon != nil {
		if files, err = c.prepare(ctx, live); err != nil {
			return c.rollBack(ctx, c.w, err)
		}
	}
	next := c.describeRelease(c.was, live)
	if err := c.beginChart(ctx, live, &next); err != nil {
		return err
	}
	helmErr := c.upgrade(ctx, files)
	live, err = c.release(ctx, c.w.Chart)
	if helmErr != nil {
		return c.rollBack(ctx, c.w, c.explainHelm(ctx, live, helmErr))
	} else if err != nil {
		return err
	}
	done := c.describeRelease(c.was, live)
	done.Trial = next.Trial
	return cmp.Or(c.pullSecretsBeside(ctx, live.awaited()), c.record(ctx, c.key, c.sum, done))
}

// recover takes back what a revision that did not finish has changed, unless this change is the same again.
// helm upgrades from the last revision that succeeded, and would leave in place whatever the other has added.
func (c *chartChange) recover(ctx context.Context) (release, error) {
	live, err := c.release(ctx, c.w.Chart)
	if err != nil || live.isDeployed() || live.lastDeployed == 0 {
		return live, err
	}
	good := live.lastDeployed
	if t := c.was.Trial; t != nil && t.Of == c.sum {
		return live, nil
	} else if t != nil && t.Reversible {
		good = min(good, t.Revision)
	}
	if err := c.helmRollback(ctx, live, good); err != nil {
		return live, engine.Explain(err, nil, "see 'helm history', and 'helm rollback' to a revision that worked")
	}
	return c.release(ctx, c.w.Chart)
}

// prepare renders the chart as the cluster now is. It protects the data that the upgrade would delete, and returns the chart to give helm.
func (c *chartChange) prepare(ctx context.Context, live release) (workloads.ChartFiles, error) {
	serving, err := live.serving(ctx, c.api)
	if err != nil {
		return nil, err
	}
	if err := c.updateDefinitions(ctx, serving); err != nil {
		return nil, err
	}
	rendered, err := c.render(ctx, nil)
	if err != nil {
		return nil, engine.Explain(err, nil, fixChart)
	}
	c.hideSecrets(rendered.everything())
	if err := c.retarget.Apply(rendered.everything()); err != nil {
		return nil, engine.Explain(err, nil, fixImages)
	}
	if err := c.keepData(ctx, without(serving.refs(), rendered.refs())); err != nil {
		return nil, err
	}
	return c.withHooks(rendered)
}

func (c *chartChange) withHooks(rendered rendering) (workloads.ChartFiles, error) {
	if c.helm.IsAtLeast("v4.0") {
		return c.files, nil
	}
	return c.retarget.WithHooks(c.files, rendered.Hooks)
}

func (c *chartChange) describeRelease(was about, live release) about {
	a := c.describe(c.w, was, c.retarget, live.everything())
	a.Release = &installedRelease{c.w.Chart.Release, c.w.Chart.Namespace, live.uid}
	return a
}

// isOurs reports whether a release is as kkbundle left it. With no revision on record, it is unless it shows otherwise.
func isOurs(live release, was about, version string) bool {
	if was.Release != nil {
		return live.isDeployed() && live.uid == was.Release.UID
	}
	rolledBack := strings.HasPrefix(live.Info.Description, "Rollback to ") // https://github.com/helm/helm/blob/v3.19.0/pkg/action/rollback.go
	return live.isDeployed() && live.Chart.Metadata.Version == version && !rolledBack
}

func (d *Deployer) downgrade(err error) error {
	fix := "use the newer bundle; or give --allow-downgrade to go back"
	if !d.onlyAddons {
		fix += ", or --skip-install-addons to leave the addons as they are"
	}
	return engine.Explain(err, nil, fix)
}

// refuseReplaced keeps a repair with the cluster's first bundle from undoing what deploy has brought since. YAML has no version to tell by.
func (d *Deployer) refuseReplaced(w workloads.Workload, was about, sum string) error {
	if w.Addon == nil || d.onlyAddons || d.options.AllowDowngrade {
		return nil
	}
	if !slices.Contains(was.Replaced, w.Addon.Origin) && !slices.Contains(was.Replaced, sum) {
		return nil
	}
	return d.downgrade(errors.New("this bundle has it as it was before 'kkbundle deploy' brought a later one"))
}
