// Package registry moves images: out of registries for a bundle (Puller), and
// out of a bundle into a registry (Push) or straight to clients (Serve). It
// also runs the registry that kkbundle installs (RunService), and looks
// after its replicas (CatchUp, Pruner).
//
// Manifests, configs and layers are opaque bytes, so the digest of a platform's
// image never changes. Naming is the one rule for where an image ends up.
package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/progress"
)

// DefaultParallel is how many requests a push has under way, unless it is told otherwise.
const DefaultParallel = 8

// PushOptions configures Push. The zero value works.
type PushOptions struct {
	// DryRun makes the checks, tries the right to push, and sends nothing. The result names the images and projects, and counts no blobs.
	DryRun bool
	// Overwrite replaces a tag even if that drops platforms from it.
	Overwrite bool
	// Only limits the push to these source references and their signatures. Empty means all.
	Only []string
	// PublicProjects lets anyone pull from the Harbor projects that the push creates.
	PublicProjects bool
	// Parallel bounds the requests under way. 0 means DefaultParallel.
	Parallel int
	// Progress may be nil.
	Progress *progress.Reporter
}

// PushResult says what Push did.
type PushResult struct {
	Images []PushedImage
	// Projects lists the Harbor projects that were created.
	Projects []string
	// BlobsSent and BytesSent count what crossed the network, and BlobsMounted what the registry shared between repositories.
	BlobsSent, BlobsMounted int
	BytesSent               int64
}

// PushedImage is one image of a PushResult.
type PushedImage struct {
	Source, Target string
	// Digest is what the target names. It is not the bundle's if the registry had the image in a wider index.
	Digest string
	// Present is set if the registry had the image already.
	Present bool
}

// Push copies a bundle's images into a registry, reading them in place. It sends
// only what is lacking, so it can always be run again. All that can be known to
// stand in the way is reported together, as fault.Unmet, before anything is changed.
// If the registry refuses only some images, the error names those, and the result has the others.
func Push(ctx context.Context, b *artifact.Bundle, d Destination, options PushOptions) (*PushResult, error) {
	p, err := survey(ctx, b, d, options)
	if err != nil {
		return nil, err
	}
	defer p.target.Close()
	blobs, err := p.surveyBlobs(ctx)
	if err != nil {
		return nil, p.target.explain(err)
	}
	if err := p.obstacles(blobs); err != nil {
		return nil, fault.Unmet.Errorf("nothing was pushed to %s:\n%w", d.Registry, err)
	}
	result := &PushResult{}
	kind := fault.Failed
	if options.DryRun {
		result.Projects = p.projects
		kind = fault.Unmet
		err = p.tryRights(ctx)
	} else {
		err = p.apply(ctx, blobs, result)
	}
	if err != nil {
		return nil, errors.Join(p.target.explain(err), p.refusals())
	}
	for _, j := range p.jobs {
		if j.refusal == nil {
			result.Images = append(result.Images, PushedImage{Source: j.image.Reference, Target: j.target.String(), Digest: j.origin().Digest, Present: j.present})
		}
	}
	return result, kind.Wrap(p.refusals())
}

// Missing returns the source references of the images that Push would still
// have work for. It changes nothing.
func Missing(ctx context.Context, b *artifact.Bundle, d Destination) ([]string, error) {
	p, err := survey(ctx, b, d, PushOptions{})
	if err != nil {
		return nil, err
	}
	defer p.target.Close()
	var missing []string
	for _, j := range p.jobs {
		if !j.present || j.unlisted || j.unrecorded {
			missing = append(missing, j.image.Reference)
		}
	}
	return missing, nil
}

// Overwritten returns the targets whose tags Push would give to other content. It changes nothing.
func Overwritten(ctx context.Context, b *artifact.Bundle, d Destination) (targets []string, _ error) {
	p, err := survey(ctx, b, d, PushOptions{})
	if err != nil {
		return nil, err
	}
	defer p.target.Close()
	for _, j := range p.jobs {
		if j.overwrites {
			targets = append(targets, j.target.String())
		}
	}
	return targets, nil
}

// Check reports, without the network, every image of a bundle that has no name
// under this rule or would take that of a different image. Its error is fault.Unmet.
func (n Naming) Check(index *artifact.Index) error {
	_, err := n.assign(index.Images)
	return err
}

// assign gives each image its place.
func (n Naming) assign(images []artifact.Image) ([]*job, error) {
	var jobs []*job
	var problems []error
	for _, image := range images {
		j := &job{image: image}
		var err error
		if j.source, err = imageref.Parse(image.Reference); err == nil {
			j.target, err = n.target(j.source)
		}
		if err != nil {
			problems = append(problems, err)
			continue
		}
		jobs = append(jobs, j)
	}
	// A pinned image is pulled by its digest, so it gets its tag only if no other image wants that.
	owners := map[imageref.Ref]*job{}
	for _, pinned := range []bool{false, true} {
		for _, j := range jobs {
			if j.pinned() != pinned || j.target.Tag == "" {
				continue
			}
			name := j.target
			name.Digest = ""
			switch owner := owners[name]; {
			case owner == nil:
				owners[name] = j
				j.tag = name.Tag
			case owner.image.Digest == j.image.Digest:
				j.tag = name.Tag
			case !pinned:
				problems = append(problems, fmt.Errorf("%s and %s are different images, and both would become %s; leave one out, or keep their namespaces apart", owner.source, j.source, name))
			}
		}
	}
	return jobs, fault.Unmet.Wrap(errors.Join(problems...))
}

// selectJobs keeps the named images, with the signatures in their repositories.
func selectJobs(jobs []*job, only []string) ([]*job, error) {
	if len(only) == 0 {
		return jobs, nil
	}
	chosen := map[*job]bool{}
	names := map[string]bool{}
	var problems []error
	for _, reference := range only {
		ref, err := imageref.Parse(reference)
		i := slices.IndexFunc(jobs, func(j *job) bool { return j.source == ref })
		if err != nil || i < 0 {
			problems = append(problems, fmt.Errorf("the bundle has no image %s", reference))
			continue
		}
		chosen[jobs[i]] = true
		names[ref.Name()] = true
	}
	jobs = slices.DeleteFunc(jobs, func(j *job) bool {
		attached := j.image.Subject != "" && names[j.source.Name()]
		return !chosen[j] && !attached
	})
	return jobs, fault.Unmet.Wrap(errors.Join(problems...))
}
