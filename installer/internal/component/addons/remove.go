package addons

import (
	"cmp"
	"context"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// departedAddon returns the work for one part of an addon, which --remove knows by argument. others are the objects that belong to the rest.
func (d *Deployer) departedAddon(ctx context.Context, key string, a about, argument string, others []kube.Ref) (engine.Work, error) {
	var live release
	var refs []kube.Ref
	var err error
	if a.Release != nil {
		if live, err = readRelease(ctx, d.api(), a.Release.Namespace, a.Release.Name); live.status != "uninstalled" {
			refs = live.refs()
		}
	} else {
		refs, err = d.remaining(ctx, a.refs())
	}
	if err == nil {
		refs, err = d.api().Resources().Without(ctx, refs, others)
	}
	name := a.Name + " in " + cmp.Or(a.namespace(), "the cluster")
	hasRelease := live.Revision > 0 && live.status != "uninstalled"
	switch {
	case err != nil:
		return nil, err
	case !hasRelease && !slices.ContainsFunc(refs, func(ref kube.Ref) bool { return !holdsData(ref) }):
		return engine.Do("forget "+name+", which has left the file and the cluster", func(ctx context.Context) error { return d.forget(ctx, key) }), nil
	case !slices.ContainsFunc(d.options.Remove, a.answersTo):
		d.Notef("%s is not in the file, and STAYS installed: 'kkbundle deploy --remove %s' removes it, but for its volumes", name, argument)
		return nil, nil
	}
	work := engine.Do("remove "+name+", which has left the file; its volumes stay", func(ctx context.Context) (err error) {
		if hasRelease {
			err = d.uninstall(ctx, live, refs)
		} else {
			err = d.deleteAll(ctx, refs)
		}
		if err != nil {
			return err
		}
		return d.forget(ctx, key)
	})
	for _, ref := range refs {
		if !holdsData(ref) {
			work[0].Details = append(work[0].Details, "delete "+ref.String())
		}
	}
	return work, nil
}

// refs returns the objects of YAML. An earlier kkbundle recorded only those that it waits for.
func (a about) refs() []kube.Ref {
	var awaited []kube.Ref
	for _, o := range a.Objects {
		awaited = append(awaited, kube.Ref{APIVersion: o.APIVersion(), Kind: o.Kind, Namespace: cmp.Or(o.Namespace, "default"), Name: o.Name})
	}
	return union(awaited, a.Applied)
}

// remaining returns the objects that exist, and that no Helm release has taken over.
func (d *Deployer) remaining(ctx context.Context, refs []kube.Ref) (left []kube.Ref, _ error) {
	resources := d.api().Resources()
	for _, ref := range refs {
		var live struct{ Metadata kube.Metadata }
		found, err := resources.Find(ctx, ref, &live)
		if err != nil {
			return nil, err
		}
		if found && live.Metadata.Annotations["meta.helm.sh/release-name"] == "" {
			left = append(left, ref)
		}
	}
	return left, nil
}

// uninstall first takes out of the release what is to stay: helm goes by its own copy of the objects, not by the cluster's.
// https://github.com/helm/helm/blob/v3.19.0/pkg/action/resource_policy.go
func (d *Deployer) uninstall(ctx context.Context, live release, refs []kube.Ref) error {
	doomed := slices.DeleteFunc(slices.Clone(live.objects), func(o kubeyaml.Node) bool {
		ref := kube.RefOf(o, live.Namespace)
		return holdsData(ref) || !slices.ContainsFunc(refs, ref.Is)
	})
	if err := d.disownClaims(ctx, kube.RefsOf(doomed, live.Namespace)); err != nil {
		return err
	}
	if err := d.editRevision(ctx, live, withObjects(doomed)); err != nil {
		return err
	}
	return d.changeRelease(ctx, "uninstall", live.Namespace, live.Name, kube.HelmCall{})
}
