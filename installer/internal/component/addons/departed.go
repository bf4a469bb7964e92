package addons

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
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
		return nil, nil //nolint:nilerr // The network's step reports it. With no workloads, all would seem to have left.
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
	departed := map[string]about{}
	for key, a := range maps.Clone(rest).abouts() {
		if a.addon() != "" {
			account(key)
			departed[key] = a
		}
	}
	maps.DeleteFunc(departed, func(_ string, a about) bool { return slices.ContainsFunc(d.LeftAddons, a.isOf) })
	all := slices.Collect(maps.Values(departed))
	for _, name := range d.options.Remove {
		if err := d.checkRemoval(name, all, rest); err != nil {
			return nil, err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(departed)) {
		a := departed[key]
		own, err := d.departedAddon(ctx, key, a, d.shortestName(a, all), slices.Concat(current, appliedByOthers(applied, key)))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.Name, err)
		}
		work = append(work, d.locked(own)...)
	}
	maps.DeleteFunc(rest, func(key string, _ []byte) bool { return !d.answersFor(key) })
	return append(work, d.forgetOthers(rest)...), nil
}

// answersTo reports whether NAME or NAMESPACE/NAME names the addon that it is a part of.
func (a about) answersTo(name string) bool {
	return name == a.addon() || name == a.namespace()+"/"+a.addon()
}

// shortestName has the namespace if the name alone could mean another addon too: one that has left, or one of the file.
func (d *Deployer) shortestName(a about, departed []about) string {
	hasTwin := slices.ContainsFunc(departed, func(other about) bool { return other.addon() == a.addon() && other.namespace() != a.namespace() })
	hasTwinInFile := slices.ContainsFunc(slices.Concat(d.Spec.Addons, d.LeftAddons), func(other manifest.Addon) bool { return other.Name == a.addon() && !a.isOf(other) })
	if hasTwin || hasTwinInFile {
		return a.namespace() + "/" + a.addon()
	}
	return a.addon()
}

// checkRemoval refuses a name that does not mean exactly one addon that has left the file. One that is gone already is no fault.
func (d *Deployer) checkRemoval(name string, departed []about, rest appliedState) error {
	matches := slices.DeleteFunc(slices.Clone(departed), func(a about) bool { return !a.answersTo(name) })
	isInFile := slices.ContainsFunc(slices.Concat(d.Spec.Addons, d.LeftAddons), func(a manifest.Addon) bool {
		return name == a.Name || name == cmp.Or(a.Namespace, "default")+"/"+a.Name
	})
	switch {
	case len(matches) > 0 && !strings.Contains(name, "/") && d.shortestName(matches[0], departed) != name:
		return engine.Explain(fmt.Errorf("--remove %s: addons in several namespaces have that name", name), nil, "write NAMESPACE/"+name+", for one that is not in the file")
	case len(matches) > 0:
	case isInFile:
		return engine.Explain(fmt.Errorf("--remove %s: the file still has that addon", name), nil, "take it out of the file first")
	case rest.hasAddon(path.Base(name)):
		return engine.Explain(fmt.Errorf("--remove %s: an earlier kkbundle applied it, and did not record what it is made of", name), nil, "remove it with helm or kubectl")
	default:
		d.Notef("--remove %s: no addon of that name is on record, so there is nothing to remove", name)
	}
	return nil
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
		name := strings.ReplaceAll(key, "_", " ")
		if d.onlyAddons { // The cluster's own file may have it.
			d.Notef("%s is not in the file, and STAYS installed until you remove it with helm or kubectl", name)
			continue
		}
		what := "forget " + name + ", which has left the file; what it installed STAYS until you remove it with helm or kubectl"
		work.Add(what, func(ctx context.Context) error { return d.forget(ctx, key) })
	}
	return work
}
