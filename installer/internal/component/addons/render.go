package addons

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// A rendering is the release that helm would make, before its images are renamed.
type rendering struct {
	release
	// refusal is set if helm could render the chart only without the cluster, and is its reason.
	refusal error
	// definitions are the CRDs of its crds directories. Only template finds them.
	definitions kubeyaml.Objects
}

// render changes nothing. coming are the APIs that the cluster will have by then, besides its own.
func (c *chartChange) render(ctx context.Context, coming []string) (r rendering, err error) {
	if err := c.openHelm(ctx); err != nil {
		return r, err
	}
	chart := c.w.Chart
	dryRun := "--dry-run"
	if c.helm.IsAtLeast("v3.13") { // It lets the chart look objects up: https://helm.sh/docs/chart_template_guide/functions_and_pipelines/#using-the-lookup-function
		dryRun += "=server"
	}
	call := kube.HelmCall{Chart: c.files.Archive(), Values: chart.Values}
	call.Args = append([]string{"upgrade", chart.Release, "--namespace=" + chart.Namespace, dryRun, "--output=json"}, upgradeFlags...)
	if c.startsOver {
		call.Args = []string{"install", chart.Release, "--namespace=" + chart.Namespace, dryRun, "--output=json"}
	}
	var out []byte
	r.refusal = kube.Retry(ctx, func() (err error) {
		out, err = c.runHelm(ctx, call)
		return err
	})
	if r.refusal == nil {
		return r, r.read(bytes.NewReader(out))
	}
	offline, err := c.template(ctx, coming)
	if err != nil {
		return r, r.refusal
	}
	offline.refusal = r.refusal
	return offline, nil
}

// template renders the chart without the cluster.
func (c *chartChange) template(ctx context.Context, coming []string) (r rendering, _ error) {
	version, err := c.api().Version(ctx)
	if err != nil {
		return r, err
	}
	chart := c.w.Chart
	args := []string{"template", chart.Release, "--namespace=" + chart.Namespace, "--skip-tests", "--include-crds", "--kube-version=" + version}
	for _, api := range append(c.files.Definitions().APIs(), coming...) {
		args = append(args, "--api-versions="+api)
	}
	out, err := c.runHelm(ctx, kube.HelmCall{Args: args, Chart: c.files.Archive(), Values: chart.Values})
	if err != nil {
		return r, err
	}
	r.Namespace = chart.Namespace
	_ = yaml.Unmarshal(chart.Values, &r.Config) // They have been read before.
	return r, r.readTemplates(string(out))
}

// readTemplates takes the output of helm template, in which a comment before each object names its file.
func (r *rendering) readTemplates(out string) error {
	for document := range strings.SplitSeq(out, "---\n# Source: ") {
		path, text, _ := strings.Cut(document, "\n")
		objects, err := kubeyaml.Parse([]byte(text))
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		switch {
		case !strings.Contains(path, "/templates/"):
			r.definitions = append(r.definitions, objects.OfKind("CustomResourceDefinition")...)
		case len(objects) > 0 && hookOf(objects[0]) != "":
			r.Hooks = append(r.Hooks, workloads.Hook{Path: path, Manifest: text})
		default:
			r.objects = append(r.objects, objects.Flat()...)
		}
	}
	return nil
}

// newDefinitions returns the CRDs of the chart's crds directories that have something which the cluster's lack.
// helm installs those once, and the cluster would then drop the fields that a later chart adds: https://helm.sh/docs/chart_best_practices/custom_resource_definitions/
func (c *chartChange) newDefinitions(ctx context.Context, serving release) (changed kubeyaml.Objects, _ error) {
	if serving.Revision == 0 || serving.isNewerThan(c.files.Versions().Version) || len(c.files.Definitions()) == 0 {
		return nil, nil
	}
	if c.w.Addon.Origin != "" && c.w.Addon.Origin == c.was.Origin && c.was.Trial == nil { // Only the values change.
		return nil, nil
	}
	rendered, err := c.template(ctx, nil) // It leaves out those of subcharts that are turned off.
	if err != nil {
		c.Notef("the CRDs of the release %s are not updated, since its chart does not render without the cluster: apply its crds directory with kubectl if that has changed", serving.Name)
		return nil, nil //nolint:nilerr // The upgrade itself may work.
	}
	resources := c.api().Resources()
	for _, definition := range rendered.definitions {
		var live struct{ Spec kube.Object }
		if _, err := resources.Find(ctx, kube.RefOf(definition, ""), &live); errors.Is(err, kube.ErrForbidden) {
			c.Notef("the CRDs of the release %s are not updated, since this user may not read them", serving.Name)
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if wanted, _ := definition.Get("spec").Value().(kube.Object); !isPartOf(wanted, live.Spec) {
			changed = append(changed, definition)
		}
	}
	return changed, nil
}

func (c *chartChange) updateDefinitions(ctx context.Context, serving release) error {
	definitions, err := c.newDefinitions(ctx, serving)
	if err != nil || len(definitions) == 0 {
		return err
	}
	text, err := definitions.Marshal()
	if err = cmp.Or(err, c.api().ApplyDefinitions(ctx, text)); err != nil {
		return fmt.Errorf("updating the chart's CRDs: %w", err)
	}
	return c.await(ctx, judge{api: c.api()}, workloads.Awaited(definitions, ""), 0)
}
