package addons

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/manifest"
)

// aboutPrefix starts the state's key for a workload's about.
const aboutPrefix = "about."

// about is what the cluster remembers of a workload besides its hash, so that it can be checked, taken back and removed with no bundle.
type about struct {
	Name      string             `json:"name"`
	Objects   []workloads.Object `json:"objects,omitempty"`
	Release   *installedRelease  `json:"release,omitempty"`
	Unawaited bool               `json:"unawaited,omitempty"`

	// The rest is for addons. Namespace, Entry and Origin are those of workloads.Addon.
	Namespace string `json:"namespace,omitempty"`
	Entry     string `json:"entry,omitempty"`
	Origin    string `json:"origin,omitempty"`
	// Replaced has the last origins that a deploy has replaced.
	Replaced []string `json:"replaced,omitempty"`
	// Applied is all that its YAML has ever had.
	Applied []kube.Ref `json:"applied,omitempty"`
	// Digests has that of each image that it runs. Those in Pinned have had another under the same tag.
	Digests map[string]string `json:"digests,omitempty"`
	Pinned  []string          `json:"pinned,omitempty"`
	// Failed has the digests of the versions that were rolled back since the last one that worked. Nodes still have those images.
	Failed map[string]string `json:"failed,omitempty"`
	// Naming is the name that any one image had in the registry.
	Naming     string `json:"naming,omitempty"`
	PullSecret string `json:"pullSecret,omitempty"`
	Trial      *trial `json:"trial,omitempty"`
}

// mostReplaced is four years of weekly releases.
const mostReplaced = 200

// installedRelease is the revision of a Helm release that kkbundle made or took over.
type installedRelease struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	UID       string `json:"uid"`
}

// addon returns the name of the addon that it is a part of, or "".
func (a about) addon() string {
	if words := strings.Fields(a.Name); len(words) > 1 && words[0] == "addon" {
		return words[1]
	}
	return ""
}

// namespace returns "" for YAML that an earlier kkbundle applied.
func (a about) namespace() string {
	if a.Release != nil {
		return a.Release.Namespace
	}
	return a.Namespace
}

// isOf reports whether it is a part of an addon of the file.
func (a about) isOf(addon manifest.Addon) bool {
	namespace := cmp.Or(addon.Namespace, "default")
	return a.addon() == addon.Name && cmp.Or(a.namespace(), namespace) == namespace
}

// describe returns the about of a workload that has these objects, with their images' names in the registry.
func (d *Deployer) describe(w workloads.Workload, was about, retarget workloads.Retarget, objects kubeyaml.Objects) about {
	a := about{Name: w.Name, Unawaited: w.When == workloads.Never}
	if w.Addon == nil {
		return a
	}
	a.Namespace = w.Addon.Namespace
	a.Entry = w.Addon.Entry
	a.Origin = w.Addon.Origin
	a.Replaced = slices.DeleteFunc(slices.Clone(was.Replaced), func(origin string) bool { return origin == a.Origin })
	if d.onlyAddons && was.Origin != "" && was.Origin != a.Origin {
		a.Replaced = append(a.Replaced[max(0, len(a.Replaced)-mostReplaced):], was.Origin)
	}
	a.PullSecret = retarget.PullSecret
	a.Naming = d.naming()
	a.Failed = was.Failed
	a.Trial = was.Trial
	a.Digests = map[string]string{}
	for _, image := range objects.Images() {
		if tagged, _, _ := strings.Cut(image, "@"); slices.Contains(retarget.Pinned, tagged) {
			if image != tagged {
				a.Pinned = append(a.Pinned, tagged)
			}
			image = tagged
		}
		if digest := cmp.Or(retarget.Digests[image], was.Digests[image]); digest != "" {
			a.Digests[image] = digest
		}
	}
	return a
}

// describing ends a workload's work by recording its about. That has a line in the plan only if there is no other.
func (d *Deployer) describing(work engine.Work, applied appliedState, key string, a about) engine.Work {
	was := applied.about(key)
	a.PullSecret = was.PullSecret // Nothing has been applied.
	if bytes.Equal(was.encode(), a.encode()) {
		return work
	}
	write := func(ctx context.Context) error { return d.writeState(ctx, aboutPrefix+key, string(a.encode())) }
	if len(work) == 0 {
		return engine.Do("record what "+a.Name+" runs, for status", write)
	}
	last := &work[len(work)-1]
	apply := last.Apply
	last.Apply = func(ctx context.Context) error {
		if err := apply(ctx); err != nil {
			return err
		}
		return write(ctx)
	}
	return work
}

func (a about) encode() []byte {
	text, _ := json.Marshal(a) // It has only text and numbers.
	return text
}
