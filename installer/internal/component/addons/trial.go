package addons

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// A trial is a change of an addon that has not been seen to work. It is on record from before the first
// change, so that a later run can still take it back if this one is cut off.
type trial struct {
	// Of is the hash that is being applied.
	Of string `json:"of"`
	// Reversible is false if there was nothing before, or nothing that had ever worked.
	Reversible bool `json:"reversible,omitempty"`
	// IsInstall means that there was no release at all.
	IsInstall bool `json:"isInstall,omitempty"`
	// Sum and Was are the state to go back to.
	Sum string `json:"sum,omitempty"`
	Was about  `json:"was"`
	// Revision and Version are the release's and its chart's. YAML has a snapshot instead.
	Revision int    `json:"revision,omitempty"`
	Version  string `json:"version,omitempty"`
}

// unfinished stands for the hash of a workload that is partly applied.
const unfinished = "unfinished"

// openTrial returns the trial for a change. One that is open already goes on, unless what it applied works by now.
func (d *Deployer) openTrial(ctx context.Context, applied appliedState, key string, running []workloads.Object) (t trial, isNew bool) {
	was := applied.about(key)
	if was.Trial != nil && !d.works(ctx, applied.of(key), was, running) {
		return *was.Trial, false
	}
	was.Trial = nil
	return trial{Sum: applied.of(key), Was: was}, true
}

func (d *Deployer) works(ctx context.Context, sum string, was about, running []workloads.Object) bool {
	return sum == was.Trial.Of && d.steadyJudge().check(ctx, running) == nil
}

// beginChart records the change, and puts its trial into next.
func (c *chartChange) beginChart(ctx context.Context, live release, next *about) error {
	if c.w.Addon == nil {
		return nil
	}
	t, isNew := c.openTrial(ctx, c.applied, c.key, live.awaited())
	was := t.Was.Release
	// The release may have been uninstalled since the trial began.
	if isNew || live.Revision < t.Revision {
		serving, err := live.serving(ctx, c.api)
		if err != nil {
			return err
		}
		t.Reversible = serving.Revision > 0
		t.IsInstall = live.Revision == 0
		t.Revision = serving.Revision
		t.Version = serving.Chart.Metadata.Version
		if was == nil || was.UID != serving.uid {
			t.Sum = "" // Going back does not lead to what kkbundle applied.
		}
	}
	t.Of = c.sum
	next.Trial = &t
	return c.record(ctx, c.key, unfinished, *next)
}

// A snapshot has the objects of an addon's YAML as they were before a trial.
type snapshot struct {
	// Applied has each of Refs as it was last applied. One that was made by other means is there as it was found.
	Refs    []kube.Ref `json:"refs"`
	Applied []string   `json:"applied"`
	// Absent did not exist.
	Absent []kube.Ref `json:"absent"`
}

// add takes in the objects that it does not have yet.
func (s *snapshot) add(ctx context.Context, api kube.Client, refs []kube.Ref) error {
	resources := api.Resources()
	for _, ref := range without(refs, slices.Concat(s.Refs, s.Absent)) {
		var live kube.Object
		found, err := resources.Find(ctx, ref, &live)
		if err != nil {
			return err
		}
		if !found {
			s.Absent = append(s.Absent, ref)
			continue
		}
		s.Refs = append(s.Refs, ref)
		s.Applied = append(s.Applied, lastApplied(live))
	}
	return nil
}

func lastApplied(live kube.Object) string {
	metadata, _ := live["metadata"].(kube.Object)
	annotations, _ := metadata["annotations"].(kube.Object)
	if text, _ := annotations[kube.LastApplied].(string); text != "" {
		return text
	}
	maps.DeleteFunc(metadata, func(key string, _ any) bool { return !slices.Contains([]string{"name", "labels", "annotations"}, key) })
	delete(live, "status")
	return string(cluster.JSON(live))
}

func (s *snapshot) objects() (all kubeyaml.Objects) {
	for i, text := range s.Applied {
		objects, _ := kubeyaml.Parse([]byte(text)) // Anyone may have written the annotation.
		for _, o := range objects {
			o.Set(s.Refs[i].Namespace, "metadata", "namespace")
		}
		all = append(all, objects...)
	}
	return all
}

// snapshotPath is that of a Secret, since the YAML may hold some.
func (d *Deployer) snapshotPath(key string) string {
	return kube.CorePath(d.stateNamespace(), "secrets", "kkbundle-before-"+converge.Hash([]byte(stateKey(key)))[:16])
}

func (d *Deployer) readSnapshot(ctx context.Context, key string) (s snapshot, _ error) {
	var secret kube.Secret
	if err := d.api().Get(ctx, d.snapshotPath(key), &secret); err != nil {
		return s, err
	}
	text, err := gzip.NewReader(bytes.NewReader(secret.Data["snapshot"]))
	if err != nil {
		return s, err
	}
	return s, json.NewDecoder(text).Decode(&s)
}

// maxSecret is the most that a Secret holds: https://kubernetes.io/docs/concepts/configuration/secret/#restriction-data-size
const maxSecret = 1 << 20

// beginYAML is beginChart for YAML.
func (d *Deployer) beginYAML(ctx context.Context, w workloads.Workload, key, sum string, applied appliedState, next *about) (err error) {
	t, isNew := d.openTrial(ctx, applied, key, applied.about(key).Objects)
	var before snapshot
	if !isNew && t.Reversible {
		if before, err = d.readSnapshot(ctx, key); err != nil && !errors.Is(err, kube.ErrNotFound) {
			return err
		}
	}
	if mayGoBack := isNew || t.Reversible; mayGoBack && !w.Definitions {
		if err := before.add(ctx, d.api(), next.Applied); err != nil {
			return err
		}
		t.Reversible = len(before.Refs) > 0
	}
	if t.Reversible {
		secret := kube.Secret{Metadata: kube.Metadata{Name: path.Base(d.snapshotPath(key))}, Data: map[string][]byte{"snapshot": compressedJSON(before)}}
		if t.Reversible = len(secret.Data["snapshot"]) <= maxSecret; !t.Reversible {
			d.Notef("%s cannot be rolled back: compressed, it is larger than the 1 MiB that a Secret holds", w.Name)
		} else if err := d.api().PatchOrCreate(ctx, d.snapshotPath(key), secret); err != nil {
			return err
		}
	}
	t.Of = sum
	next.Trial = &t
	return d.record(ctx, key, unfinished, *next)
}

// endTrial records a workload with no trial.
func (d *Deployer) endTrial(ctx context.Context, w workloads.Workload, key, sum string, a about) error {
	a.Trial = nil
	if err := d.record(ctx, key, sum, a); err != nil || w.Chart != nil {
		return err
	}
	return d.api().Delete(ctx, d.snapshotPath(key))
}
