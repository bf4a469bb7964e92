package workloads

import (
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/imageref"
)

// Retarget gives images their names in the cluster's registry. It can be sent to
// a host as JSON, to work there on a chart's rendered output.
type Retarget struct {
	// Targets is keyed by "name:tag" and by "name@digest".
	Targets map[string]string `json:"targets"`
	// Registries are the cluster's own. A name in one of them is kept, unless the bundle has it.
	Registries []string `json:"registries"`
	// Ignored are names that the bundle was built without, on purpose.
	Ignored []string `json:"ignored,omitempty"`
	// Digests has that of each target in the bundle.
	Digests map[string]string `json:"digests,omitempty"`
	// Pinned are the targets that are named with their digests.
	Pinned []string `json:"pinned,omitempty"`
	// PullSecret, if set, is added to the objects' pods and ServiceAccounts.
	PullSecret string `json:"pullSecret,omitempty"`
}

// NewRetarget returns the Retarget for all of a bundle's images.
func NewRetarget(in Input) (Retarget, error) {
	r := Retarget{Targets: map[string]string{}, Digests: map[string]string{}, Ignored: in.Selection.Ignored()}
	if host, _, _ := strings.Cut(in.Cluster.Spec.Registry.PrivateRegistry, "/"); host != "" {
		r.Registries = append(r.Registries, host)
	}
	for name, held := range in.Selection.Names() {
		target, err := in.Target(held.Reference)
		if err != nil {
			return r, err
		}
		if _, digest, pinned := strings.Cut(name, "@"); pinned && !strings.Contains(target, "@") {
			target += "@" + digest
		}
		r.Targets[name] = target
		r.Digests[target] = held.Digest
		// A bundle has one registry, so the first target names it.
		if host, _, _ := strings.Cut(target, "/"); len(r.Targets) == 1 {
			r.Registries = append(r.Registries, host)
		}
	}
	return r, nil
}

// Target returns the name by which the cluster is to pull an image. It returns such a name unchanged.
func (r Retarget) Target(name string) (string, error) {
	target, err := r.unpinned(name)
	if digest := r.Digests[target]; digest != "" && slices.Contains(r.Pinned, target) {
		target += "@" + digest
	}
	return target, err
}

// IsInRegistry reports whether a name is one in the cluster's registry.
func (r Retarget) IsInRegistry(name string) bool {
	return slices.ContainsFunc(r.Registries, func(host string) bool { return strings.HasPrefix(name, host+"/") })
}

func (r Retarget) unpinned(name string) (string, error) {
	ref, err := imageref.Parse(name)
	if target, ok := r.Targets[catalog.NameOf(ref)]; ok {
		return target, nil
	}
	if slices.Contains(r.Ignored, name) {
		return name, nil
	}
	if err != nil {
		return "", err
	}
	if r.IsInRegistry(name) {
		return name, nil
	}
	return "", fmt.Errorf("the bundle lacks the image %s: build it with -f and the same values, or list the image in the Manifest", name)
}

// Rewrite returns YAML with every image renamed. Its error names all those that the bundle lacks.
func (r Retarget) Rewrite(data []byte) ([]byte, error) {
	objects, err := kubeyaml.Parse(data)
	if err != nil {
		return nil, err
	}
	if err := r.Apply(objects); err != nil {
		return nil, err
	}
	return objects.Marshal()
}

// Apply is Rewrite in place.
func (r Retarget) Apply(objects kubeyaml.Objects) error {
	for _, o := range objects.Flat() {
		if holder := pullSecretsOf(o); r.PullSecret != "" && !holder.Get("imagePullSecrets").Named(r.PullSecret).Exists() {
			holder.Append("imagePullSecrets", map[string]string{"name": r.PullSecret})
		}
	}
	return objects.RewriteImages(r.Target)
}

// pullSecretsOf returns the part of an object that takes imagePullSecrets, if it has one. The pods that an operator
// makes get those of their ServiceAccount.
func pullSecretsOf(o kubeyaml.Node) kubeyaml.Node {
	if o.Kind() == "ServiceAccount" {
		return o
	}
	if spec := o.PodSpec(); spec.Get("containers").Exists() {
		return spec
	}
	return kubeyaml.Node{}
}
