package addons

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
)

// A Topic is what a Problem is about.
type Topic int

// The topics.
const (
	// Chart is one that helm refuses, or cannot be run for.
	Chart Topic = iota
	APIs
	Images
	Storage
	// Lock is another run's.
	Lock
)

// A Problem is what would make a planned change of an addon fail.
type Problem struct {
	Topic Topic
	// Unsure means that it may be gone when the addon's turn has come.
	Unsure       bool
	Message, Fix string
}

// A reviewer collects the problems of one plan.
type reviewer struct {
	*Deployer
	problems []Problem
}

func (r *reviewer) report(topic Topic, unsure bool, p *preview, err error, fix string) {
	if explained, ok := errors.AsType[*engine.Explained](err); ok {
		fix = explained.Fix
	}
	problem := Problem{topic, unsure, err.Error(), fix}
	if p != nil {
		problem.Message = "addon " + p.w.Addon.Name + ": " + problem.Message
	}
	if !slices.Contains(r.problems, problem) {
		r.problems = append(r.problems, problem)
	}
}

// Review checks the changes that were planned, against the cluster and each other.
func (d *Deployer) Review(ctx context.Context) ([]Problem, error) {
	d.reviewed = true
	if len(d.previews)+len(d.options.Remove) == 0 {
		return nil, nil
	}
	r := &reviewer{Deployer: d}
	if _, err := d.awaitLock(ctx); err != nil {
		r.report(Lock, false, nil, err, "")
	}
	for i, p := range d.previews {
		if p.w.Addon == nil {
			continue
		}
		earlier := d.previews[:i]
		if p.failure != nil {
			r.report(Chart, len(earlier) > 0 && d.helm != nil && r.looksUp(p), p, p.failure, fixChart)
			continue
		}
		r.images(ctx, p)
		if err := errors.Join(r.apis(ctx, p, earlier), r.claims(ctx, p)); err != nil {
			return nil, fmt.Errorf("addon %s: %w", p.w.Addon.Name, err)
		}
	}
	return r.problems, nil
}

var lookupCall = regexp.MustCompile(`\blookup\s+["$.(]`)

// looksUp reports whether a chart asks the cluster for objects, which an earlier addon may be about to make.
func (r *reviewer) looksUp(p *preview) bool {
	files, _ := workloads.ReadChart(p.w.Chart.Source, r.Bundle.Open)
	return slices.ContainsFunc(slices.Collect(maps.Values(files)), lookupCall.Match)
}

func anyOpaque(previews []*preview) bool {
	return slices.ContainsFunc(previews, func(p *preview) bool { return p.isOpaque })
}

// apis checks that each kind is served, or will be. It also judges helm's refusal, which is most often about one that is not.
func (r *reviewer) apis(ctx context.Context, p *preview, earlier []*preview) error {
	coming := append(comingAPIs(earlier), p.definitions.APIs()...)
	resources := r.api().Resources()
	refusalIsAboutKinds := false
	for _, o := range p.objects {
		ref := kube.RefOf(o, p.w.Addon.Namespace)
		_, err := resources.Path(ctx, ref)
		if err == nil {
			continue
		} else if !errors.Is(err, kube.ErrNotServed) {
			return err
		}
		isNamed := p.refusal != nil && strings.Contains(p.refusal.Error(), `"`+ref.Kind+`"`)
		refusalIsAboutKinds = refusalIsAboutKinds || isNamed
		// A hook may come after the chart's own CRDs. Without the cluster, a chart may choose other versions than it will.
		api := ref.APIVersion + "/" + ref.Kind
		isOwn := hookOf(o) != "" && slices.Contains(p.objects.APIs(), api)
		isComing := isOwn || slices.Contains(coming, api)
		isGuess := p.refusal != nil && !isNamed
		if isComing || isGuess {
			continue
		}
		r.report(APIs, anyOpaque(earlier) && isCustom(ref), p, fmt.Errorf("%s: %w by this cluster", ref, err),
			"use a version of the chart or YAML that suits this Kubernetes, or first add the addon that has the CRD")
	}
	if p.refusal != nil && !refusalIsAboutKinds && !p.isExcused {
		cannotLookUp := !r.helm.IsAtLeast("v3.13")
		mayPass := len(earlier) > 0 || cannotLookUp
		r.report(Chart, mayPass && r.looksUp(p), p, p.refusal, fixChart)
	}
	return nil
}

// isCustom reports whether a CRD could bring a kind. Kubernetes's own groups have no dot.
func isCustom(ref kube.Ref) bool {
	return strings.Contains(path.Dir(ref.APIVersion), ".") && strings.Contains(ref.APIVersion, "/")
}

// images checks that each is in the bundle or, if it is named in the site's registry, there.
func (r *reviewer) images(ctx context.Context, p *preview) {
	if p.lacking != nil {
		for line := range strings.Lines(p.lacking.Error()) {
			cause, _, _ := strings.Cut(line, ": build it")
			r.report(Images, p.refusal != nil, p, errors.New(cause), fixImages)
		}
		return
	}
	others := slices.DeleteFunc(p.objects.Images(), func(image string) bool {
		tagged, _, _ := strings.Cut(image, "@")
		return !r.retarget.IsInRegistry(image) || r.retarget.Digests[image]+r.retarget.Digests[tagged] != ""
	})
	if len(others) == 0 {
		return
	}
	absent, err := r.options.Images.Lacks(ctx, others)
	if err != nil { // An install may be about to start the registry.
		r.report(Images, true, p, fmt.Errorf("the registry was not asked for %s: %w", strings.Join(others, ", "), err), "")
	}
	for _, image := range absent {
		r.report(Images, p.w.When == workloads.Never, p, fmt.Errorf("neither the bundle nor the registry has the image %s", image), "list its source in the Manifest, or push it to the registry")
	}
}
