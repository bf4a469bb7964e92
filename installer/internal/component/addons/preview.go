package addons

import (
	"context"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// A preview is a change of an addon as far as it is known before it is made.
type preview struct {
	w workloads.Workload
	// objects have their images' names in the registry. definitions are the CRDs that helm installs before them.
	objects, definitions kubeyaml.Objects
	// failure is why there are none. refusal is as in a rendering, and lacking names the images that the bundle lacks.
	failure, refusal, lacking error
	// isExcused means that helm's refusal says nothing about the change.
	isExcused bool
	// isOpaque means that it may add to the cluster what nobody can foresee, such as a CRD or a StorageClass.
	isOpaque bool
}

// previewing reports whether a plan is being made for a cluster that can be asked.
func (d *Deployer) previewing() bool { return !d.reviewed && d.Up() }

func (d *Deployer) previewScripts(work engine.Work) {
	if len(work) > 0 && d.previewing() {
		d.previews = append(d.previews, &preview{isOpaque: true})
	}
}

// comingAPIs returns those that the CRDs of the previews add.
func comingAPIs(previews []*preview) (apis []string) {
	for _, p := range previews {
		apis = slices.Concat(apis, p.objects.APIs(), p.definitions.APIs())
	}
	return apis
}

// preview returns the lines for the plan.
func (c *chartChange) preview(ctx context.Context, live, serving release) []string {
	if c.w.Addon == nil || !c.previewing() {
		return nil
	}
	rendered, err := c.render(ctx, comingAPIs(c.previews))
	p := &preview{w: c.w, objects: rendered.everything(), failure: err, refusal: rendered.refusal}
	c.previews = append(c.previews, p)
	if err != nil {
		return nil
	}
	c.hideSecrets(p.objects)
	var lines []string
	if serving.Revision == 0 {
		p.definitions = c.files.Definitions()
	} else if p.definitions, p.failure = c.newDefinitions(ctx, serving); len(p.definitions) > 0 {
		p.isExcused = true // helm has judged the objects by the old ones.
		for _, definition := range p.definitions {
			lines = append(lines, "update the CRD "+definition.Name())
		}
	}
	if p.lacking = c.retarget.Apply(p.objects); p.lacking == nil && p.failure == nil {
		_, p.failure = c.withHooks(rendered)
	}
	if live.isStuck() && !c.startsOver {
		p.isExcused = true
	}
	// An operator that is waited for, or a hook, may register CRDs of its own.
	p.isOpaque = c.w.Chart.Wait || len(workloads.HookObjects(rendered.Hooks...).Images()) > 0
	before := serving.everything()
	lines = append(lines, c.imageChanges(before, p.objects)...)
	if serving.Revision > 0 {
		lines = append(lines, c.valueChanges(serving.Config, rendered.Config, slices.Concat(before, p.objects))...)
	}
	for _, ref := range without(serving.refs(), rendered.refs()) {
		if holdsData(ref) {
			lines = append(lines, ref.String()+" has left the chart, and stays")
		} else if rendered.refusal == nil {
			lines = append(lines, "delete "+ref.String()+", which has left the chart")
		}
	}
	return lines
}

// previewYAML returns the lines for the plan.
func (d *Deployer) previewYAML(ctx context.Context, w workloads.Workload, objects kubeyaml.Objects, was about) ([]string, error) {
	if !d.previewing() {
		return nil, nil
	}
	d.previews = append(d.previews, &preview{w: w, objects: objects, isOpaque: w.When == workloads.AtOnce && !w.Definitions})
	if w.Definitions {
		return nil, nil
	}
	refs := kube.RefsOf(objects, "default")
	var before snapshot
	if err := before.add(ctx, d.api(), union(was.Applied, refs)); err != nil {
		return nil, err
	}
	lines := d.imageChanges(before.objects(), objects)
	for i, ref := range refs {
		if at := slices.IndexFunc(before.Refs, ref.Is); at >= 0 && differs(before.Applied[at], objects[i]) {
			lines = append(lines, "change "+ref.String())
		} else if at < 0 && was.Name != "" {
			lines = append(lines, "create "+ref.String())
		}
	}
	for _, ref := range without(before.Refs, refs) {
		lines = append(lines, ref.String()+" has left the YAML, and stays")
	}
	return atMost(lines), nil
}
