package addons

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// retargetFor names by its digest each image whose tag has had other content. Nodes would go on running what they have under that tag.
// The registry is asked only where the state cannot tell: for a change, and for what an earlier kkbundle applied.
func (d *Deployer) retargetFor(ctx context.Context, w workloads.Workload, was about, isChange bool) workloads.Retarget {
	r := d.retarget
	if w.Addon == nil {
		return r
	}
	r.Pinned = slices.Concat(was.Pinned, moved(was.Digests, r), moved(was.Failed, r))
	if isChange || was.Entry == "" {
		if d.overwritten == nil && d.previewing() {
			d.overwritten = append([]string{}, d.options.Images.Overwritten(ctx)...)
		}
		r.Pinned = append(r.Pinned, d.overwritten...)
	}
	if d.options.Pull.Password != "" {
		r.PullSecret = d.pullSecretName()
	}
	return r
}

// moved returns the images that the bundle has with other digests.
func moved(digests map[string]string, r workloads.Retarget) (images []string) {
	for image, digest := range digests {
		if cmp.Or(r.Digests[image], digest) != digest {
			images = append(images, image)
		}
	}
	return images
}

// naming changes with the registry, and with the rules for names in it.
func (d *Deployer) naming() string {
	name, _ := d.Registry.Destination.Target("a/b:c")
	return name
}

// isStale reports whether a workload that runs these objects must be applied again, although its own text is the same.
func (d *Deployer) isStale(was about, r workloads.Retarget, running kubeyaml.Objects) bool {
	if r.PullSecret != "" && r.PullSecret != was.PullSecret {
		return true
	}
	if was.Entry == "" {
		return slices.ContainsFunc(running.Images(), func(image string) bool {
			tagged, _, _ := strings.Cut(image, "@")
			return slices.Contains(r.Pinned, tagged)
		})
	}
	return cmp.Or(was.Naming, d.naming()) != d.naming() || len(moved(was.Digests, r)) > 0
}
