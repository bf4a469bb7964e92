package addons

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/manifest"
)

// Departed observes what is on record and has left the file. An addon stays installed unless the operator names it.
func (d *Deployer) Departed(ctx context.Context, _ *cluster.Host) (work engine.Work, _ error) {
	if !d.Up() || d.err != nil {
		return nil, nil
	}
	applied, err := d.readState(ctx)
	if err != nil {
		return nil, err
	}
	// Keys are struck off as they are accounted for.
	rest := maps.Clone(applied)
	account := func(key string) {
		maps.DeleteFunc(rest, func(stored string, _ []byte) bool { return slices.Contains(keysOf(key), stored) })
	}
	var current []kube.Ref
	for _, w := range d.all {
		account(applied.keyOf(w))
		objects, _ := kubeyaml.Parse(w.YAML)
		current = append(current, kube.RefsOf(objects, "default")...)
	}
	unmatched := slices.Clone(d.options.Remove)
	for key, a := range maps.Clone(rest).abouts() {
		if a.addon() == "" {
			continue
		}
		account(key)
		if slices.ContainsFunc(d.LeftAddons, a.isOf) {
			continue
		}
		unmatched = slices.DeleteFunc(unmatched, func(name string) bool { return name == a.addon() })
		own, err := d.departedAddon(ctx, key, a, slices.Concat(current, appliedByOthers(applied, key)))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.Name, err)
		}
		work = append(work, d.locked(own)...)
	}
	for _, name := range unmatched {
		if slices.ContainsFunc(slices.Concat(d.Spec.Addons, d.LeftAddons), func(a manifest.Addon) bool { return a.Name == name }) {
			return nil, engine.Explain(fmt.Errorf("--remove %s: the file still has that addon", name), nil, "take it out of the file first")
		}
		if rest.of("addon "+name)+rest.of("addon "+name+" chart") != "" {
			return nil, engine.Explain(fmt.Errorf("--remove %s: an earlier kkbundle applied it, and did not record what it is made of", name), nil, "remove it with helm or kubectl")
		}
		d.Notef("--remove %s: no addon of that name is on record, so there is nothing to remove", name)
	}
	maps.DeleteFunc(rest, func(key string, _ []byte) bool { return !d.answersFor(key) })
	return append(work, d.forgetOthers(rest)...), nil
}

// answersFor reports whether a key with no workload in this run means that the file no longer has one.
func (d *Deployer) answersFor(key string) bool {
	if !strings.HasPrefix(key, stateKey("addon ")) {
		return !d.onlyAddons && key != stateKey(storageKey) && key != lockKey && !strings.HasPrefix(key, aboutPrefix)
	}
	return !slices.ContainsFunc(d.LeftAddons, func(a manifest.Addon) bool { return strings.HasPrefix(key+"_", stateKey("addon "+a.Name+" ")) })
}

// keysOf returns all keys of the state that belong with a workload's.
func keysOf(key string) []string {
	key = stateKey(key)
	prelude := key + stateKey(workloads.PreludeSuffix)
	if i := strings.LastIndex(key, "_in_"); i >= 0 {
		prelude = key[:i] + stateKey(workloads.PreludeSuffix) + key[i:]
	}
	return []string{key, aboutPrefix + key, prelude}
}

func appliedByOthers(applied appliedState, key string) (refs []kube.Ref) {
	for other, a := range applied.abouts() {
		if other != key {
			refs = append(refs, a.Applied...)
		}
	}
	return refs
}

func (d *Deployer) forget(ctx context.Context, key string) error {
	changes := appliedState{}
	for _, stored := range keysOf(key) {
		changes[stored] = nil
	}
	return cmp.Or(d.api().Delete(ctx, d.snapshotPath(key)), d.patchState(ctx, changes))
}

// forgetOthers drops the rest of the state: parts of the cluster that were turned off, and addons of which too little is known to remove them.
func (d *Deployer) forgetOthers(rest appliedState) (work engine.Work) {
	for _, key := range slices.Sorted(maps.Keys(rest)) {
		what := "forget " + strings.ReplaceAll(key, "_", " ") + ", which has left the file; what it installed STAYS until you remove it with helm or kubectl"
		work.Add(what, func(ctx context.Context) error { return d.forget(ctx, key) })
	}
	return work
}

// departedAddon returns the work for one part of an addon. others are the objects that belong to the rest.
func (d *Deployer) departedAddon(ctx context.Context, key string, a about, others []kube.Ref) (engine.Work, error) {
	var live release
	var refs []kube.Ref
	var err error
	if a.Release != nil {
		if live, err = readRelease(ctx, d.api(), a.Release.Namespace, a.Release.Name); live.status != "uninstalled" {
			refs = live.refs()
		}
	} else {
		refs, err = d.remaining(ctx, without(a.refs(), others))
	}
	name := a.Name + " in " + cmp.Or(a.namespace(), "the cluster")
	hasRelease := live.Revision > 0 && live.status != "uninstalled"
	switch {
	case err != nil:
		return nil, err
	case !hasRelease && !slices.ContainsFunc(refs, func(ref kube.Ref) bool { return !holdsData(ref) }):
		return engine.Do("forget "+name+", which has left the file and the cluster", func(ctx context.Context) error { return d.forget(ctx, key) }), nil
	case !slices.Contains(d.options.Remove, a.addon()):
		d.Notef("%s is not in the file, and STAYS installed: 'kkbundle deploy --remove %s' removes it, but for its volumes", name, a.addon())
		return nil, nil
	}
	work := engine.Do("remove "+name+", which has left the file; its volumes stay", func(ctx context.Context) (err error) {
		if hasRelease {
			err = d.uninstall(ctx, live, others)
		} else {
			err = d.deleteAll(ctx, refs)
		}
		if err != nil {
			return err
		}
		return d.forget(ctx, key)
	})
	for _, ref := range without(refs, others) {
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
func (d *Deployer) uninstall(ctx context.Context, live release, others []kube.Ref) error {
	doomed := slices.DeleteFunc(slices.Clone(live.objects), func(o kubeyaml.Node) bool {
		ref := kube.RefOf(o, live.Namespace)
		return holdsData(ref) || slices.ContainsFunc(others, ref.Is)
	})
	if err := d.disownClaims(ctx, kube.RefsOf(doomed, live.Namespace)); err != nil {
		return err
	}
	if err := d.editRevision(ctx, live, withObjects(doomed)); err != nil {
		return err
	}
	return d.changeRelease(ctx, "uninstall", live.Namespace, live.Name, kube.HelmCall{})
}
