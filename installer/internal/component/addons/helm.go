package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/remote"
)

const (
	fixChart  = "correct the chart's values, or what helm names, then run the same command again"
	fixImages = "build the bundle again with -f and the same values, or list the image in the Manifest"

	// helmTimeout is how long helm waits for each hook, and with its --wait, unless the operator says otherwise.
	helmTimeout = 15 * time.Minute
)

// RunRetarget is helm's post-renderer. It copies a chart's rendered output, with each image given its name in the cluster's registry.
// It leaves out the chart's tests, which helm 4 hands over too: nothing here runs them, and a bundle lacks their images.
func RunRetarget(r workloads.Retarget, in io.Reader, out io.Writer) error {
	rendered, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	objects, err := kubeyaml.Parse(rendered)
	objects = slices.DeleteFunc(objects, func(o kubeyaml.Node) bool { return testHook.MatchString(hookOf(o)) })
	if err = cmp.Or(err, r.Apply(objects)); err != nil {
		return err
	}
	if rendered, err = objects.Marshal(); err == nil {
		_, err = out.Write(rendered)
	}
	return err
}

var testHook = regexp.MustCompile(`^\s*test(-success)?\s*$`)

func hookOf(o kubeyaml.Node) string { return o.Get("metadata", "annotations", "helm.sh/hook").Text() }

func (d *Deployer) openHelm(ctx context.Context) (err error) {
	d.helmMu.Lock()
	defer d.helmMu.Unlock()
	if d.helm != nil {
		return nil
	}
	var bundled kube.BundledHelm
	file, listed := d.Selection.File(artifact.Helm, d.InitNode.Facts.Arch)
	if listed && d.Bundle.Has(file.Path) {
		bundled = kube.BundledHelm{SHA256: file.SHA256, Open: func() (io.ReadCloser, error) { return d.Bundle.Open(file.Path) }}
	}
	d.helm, err = d.api().OpenHelm(ctx, bundled)
	switch {
	case !errors.Is(err, kube.ErrNoHelm):
		return err
	case listed:
		return engine.Explain(errors.New("helm is not installed, and this delta leaves it to its base"), nil, "give the bundle that it was built against with --base")
	}
	return engine.Explain(errors.New("helm is not installed, and the bundle has none for this system"), nil, "build the bundle with -f, which adds helm for Linux on the Manifest's arches; or put helm on PATH")
}

var remoteSchema = regexp.MustCompile(`(?s)specifications of the schema.*(failing loading|Get) "https?://`)

// runHelm does without a part of a chart's values.schema.json that helm cannot fetch.
func (d *Deployer) runHelm(ctx context.Context, call kube.HelmCall) ([]byte, error) {
	if err := d.openHelm(ctx); err != nil {
		return nil, err
	}
	out, err := d.helm.Run(ctx, call)
	if err == nil || !remoteSchema.MatchString(err.Error()) {
		return out, err
	}
	if !d.helm.IsAtLeast("v3.16") { // https://github.com/helm/helm/blob/v3.16.0/cmd/helm/upgrade.go
		return nil, engine.Explain(err, nil, "its values.schema.json refers to a URL: remove that file from the chart, or carry helm v3.16 or later")
	}
	d.Notef("the values of %s are not checked: its schema refers to a URL that cannot be reached", call.Args[1])
	call.Args = append(slices.Clone(call.Args), "--skip-schema-validation")
	return d.helm.Run(ctx, call)
}

// changeRelease runs a command of helm's that may wait for hooks or pods, and shows meanwhile how those are doing.
func (d *Deployer) changeRelease(ctx context.Context, verb, namespace, name string, call kube.HelmCall) error {
	limit := cmp.Or(d.options.Timeout, helmTimeout)
	call.Args = append([]string{verb, name, "--namespace=" + namespace, "--timeout=" + limit.String()}, call.Args...)
	if err := d.openHelm(ctx); err != nil {
		return err
	}
	if verb != "uninstall" && d.helm.IsAtLeast("v4.0") { // It would refuse to change any field that someone has set with kubectl.
		call.Args = append(call.Args, "--server-side=false")
	}
	call.Timeout = max(time.Hour, 8*limit) // helm gives each hook the whole limit.
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { d.watchRelease(watching, namespace, name, slices.Contains(call.Args, "--wait")) })
	defer watcher.Wait()
	defer stop()
	return kube.Retry(ctx, func() error {
		began := time.Now()
		_, err := d.runHelm(ctx, call)
		if time.Since(began) >= limit { // A wait that has run out is worded like a fault that passes.
			return engine.Lasting(err)
		}
		return err
	})
}

func (d *Deployer) watchRelease(ctx context.Context, namespace, name string, waits bool) {
	j := judge{api: d.api(), unsticks: true}
	for shown := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
		live, _ := readRelease(ctx, d.api(), namespace, name)
		if stuck, ok := errors.AsType[*notReady](j.check(ctx, live.holdingUp(waits))); ok && stuck.Error() != shown {
			shown = stuck.Error()
			remote.Note(ctx, shown)
		}
	}
}

// Given no values, helm would keep the last ones: https://github.com/helm/helm/blob/v3.19.0/pkg/action/upgrade.go (reuseValues)
var upgradeFlags = []string{"--install", "--reset-values"}

func (c *chartChange) upgrade(ctx context.Context, files workloads.ChartFiles) error {
	chart := c.w.Chart
	call := kube.HelmCall{Args: slices.Clone(upgradeFlags), Chart: files.Archive(), Values: chart.Values, PostRender: cluster.JSON(c.retarget)}
	if chart.Wait {
		call.Args = append(call.Args, "--wait")
	}
	if err := c.api().EnsureNamespace(ctx, chart.Namespace); err != nil {
		return err
	}
	return c.changeRelease(ctx, "upgrade", chart.Namespace, chart.Release, call)
}

// explainHelm adds what helm does not say when a hook fails or its --wait runs out: which pod held it up, and why.
func (c *chartChange) explainHelm(ctx context.Context, live release, err error) error {
	j := judge{api: c.api()}
	if ctx.Err() == nil && live.status == "failed" {
		if stuck, ok := errors.AsType[*notReady](j.check(ctx, live.holdingUp(c.w.Chart.Wait))); ok {
			return j.explain(ctx, fmt.Errorf("%w; %w", err, stuck))
		}
	}
	return engine.Explain(err, nil, fixChart)
}

// helmRollback takes a release to an earlier revision. Data that only the later one has stays.
func (d *Deployer) helmRollback(ctx context.Context, live release, revision int) error {
	target, err := readRevision(ctx, d.api(), live.Namespace, live.Name, revision)
	if err != nil {
		return err
	}
	if err := d.keepData(ctx, without(live.refs(), target.refs())); err != nil {
		return err
	}
	// helm cannot go back to an object that the later revision has dropped and not yet deleted, so that revision is made to list it:
	// https://github.com/helm/helm/blob/v3.19.0/pkg/kube/client.go (update)
	listed := live.refs()
	dropped := slices.DeleteFunc(target.objects, func(o kubeyaml.Node) bool { return slices.ContainsFunc(listed, kube.RefOf(o, live.Namespace).Is) })
	if len(dropped) > 0 {
		if err := d.editRevision(ctx, live, withObjects(slices.Concat(live.objects, dropped))); err != nil {
			return err
		}
	}
	return d.changeRelease(ctx, "rollback", live.Namespace, live.Name, kube.HelmCall{Args: []string{strconv.Itoa(revision)}})
}
