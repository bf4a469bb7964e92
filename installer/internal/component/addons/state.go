package addons

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/manifest"
)

// stateSecretName is a Secret, since the hash of a chart's values says something about the passwords in them.
const stateSecretName = "kkbundle-applied"

// appliedState holds the hash of each workload as it was last applied, and the decision on local storage.
type appliedState map[string][]byte

var unfitForKey = regexp.MustCompile(`[^-._a-zA-Z0-9]`)

func stateKey(name string) string { return unfitForKey.ReplaceAllString(name, "_") }

func (r appliedState) of(name string) string { return string(r[stateKey(name)]) }

// about returns the zero value where there is none.
func (r appliedState) about(key string) (a about) {
	_ = json.Unmarshal([]byte(r.of(aboutPrefix+key)), &a)
	return a
}

// hasAddon reports whether a hash is on record for an addon's YAML or chart, by its name alone.
func (r appliedState) hasAddon(name string) bool {
	return r.of("addon "+name) != "" || r.of("addon "+name+" chart") != ""
}

// before is about for a workload that is to get a hash. An earlier kkbundle recorded no origin, so the hash that is replaced stands for that.
func (r appliedState) before(key, sum string) about {
	a := r.about(key)
	if a.Entry == "" && r.of(key) != sum {
		a.Origin = r.of(key)
	}
	return a
}

// abouts yields each with its key, in their order.
func (r appliedState) abouts() iter.Seq2[string, about] {
	return func(yield func(string, about) bool) {
		for _, stored := range slices.Sorted(maps.Keys(r)) {
			if key, ok := strings.CutPrefix(stored, aboutPrefix); ok && !yield(key, r.about(key)) {
				return
			}
		}
	}
}

func (r appliedState) partsOf(addon manifest.Addon) (parts []about) {
	for _, a := range r.abouts() {
		if a.isOf(addon) {
			parts = append(parts, a)
		}
	}
	return parts
}

// keyOf returns the name under which a workload is recorded. It has the namespace too if an addon of that name was in another first.
func (r appliedState) keyOf(w workloads.Workload) string {
	if w.Addon == nil {
		return w.Name
	}
	suffix := " in " + w.Addon.Namespace
	for _, part := range []string{"addon " + w.Addon.Name, "addon " + w.Addon.Name + " chart"} {
		isAnothers := cmp.Or(r.about(part).namespace(), w.Addon.Namespace) != w.Addon.Namespace
		isNewTwin := w.Addon.Twin && r.about(strings.TrimSuffix(w.Name, workloads.PreludeSuffix)).namespace() != w.Addon.Namespace
		if isAnothers || isNewTwin || r.about(part+suffix).Name != "" {
			return w.Name + suffix
		}
	}
	return w.Name
}

// StatePath is the API path of the state, if it is kept in a namespace.
func StatePath(namespace string) string { return kube.CorePath(namespace, "secrets", stateSecretName) }

func (d *Deployer) stateNamespace() string { return cmp.Or(d.AddonsNamespace, "kube-system") }

func (d *Deployer) readState(ctx context.Context) (appliedState, error) {
	var secret kube.Secret
	_, err := d.api().Find(ctx, StatePath(d.stateNamespace()), &secret)
	return secret.Data, err
}

// patchState changes several keys at once. A nil value removes its key.
func (d *Deployer) patchState(ctx context.Context, changes appliedState) error {
	secret := kube.Secret{Metadata: kube.Metadata{Name: stateSecretName}, Data: appliedState{}}
	for name, value := range changes {
		secret.Data[stateKey(name)] = value
	}
	return d.api().PatchOrCreate(ctx, StatePath(d.stateNamespace()), secret)
}

func (d *Deployer) writeState(ctx context.Context, name, value string) error {
	return d.patchState(ctx, appliedState{name: []byte(value)})
}

func (d *Deployer) record(ctx context.Context, key, sum string, a about) error {
	return d.patchState(ctx, appliedState{key: []byte(sum), aboutPrefix + key: a.encode()})
}

// mayBeInherited reports whether a workload that kkbundle has never applied may be there from KubeKey.
// An upgrade replaces CoreDNS, whose settings must then be applied.
func (d *Deployer) mayBeInherited(w workloads.Workload, applied appliedState) bool {
	isReplaced := w.Phase == workloads.PhaseDNS && d.Upgrading()
	return d.State.Decisions.Adopted && !d.onlyAddons && d.Up() && applied.of(applied.keyOf(w)) == "" && !isReplaced
}

// keep takes a workload for applied as it is now described, so that only a later change touches it.
func (d *Deployer) keep(w workloads.Workload, key, sum string) engine.Work {
	return engine.Do("keep "+w.Name+" as the cluster has it", func(ctx context.Context) error { return d.writeState(ctx, key, sum) })
}
