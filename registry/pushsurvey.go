package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/oci"
	"kkbundle.dev/kkbundle/registry/internal/api"
	"kkbundle.dev/kkbundle/registry/internal/client"
	"kkbundle.dev/kkbundle/registry/internal/harbor"
)

// job is one image of a push, and what the registry was seen to have of it.
type job struct {
	image          artifact.Image
	source, target imageref.Ref
	// tag is the one to set. Without one, the image is pushed by its digest.
	tag   string
	graph *oci.Graph

	present bool
	// overwrites means that the tag stands for other content now.
	overwrites bool
	// wider is the digest of the registry's own index, if that has all that ours has.
	wider string
	// obstacle is why the tag may not be replaced.
	obstacle error
	// refusal is the registry's answer, once it has turned the image down.
	refusal error
	// unlisted is a referrer that its subject's list lacks, and unrecorded an image whose origin the embedded registry does not know.
	unlisted, unrecorded bool
}

func (j *job) pinned() bool { return j.source.Digest != "" }

// isReferrer reports whether the image is found through its subject's list, and not by a tag.
func (j *job) isReferrer() bool { return j.image.Subject != "" && j.source.Tag == "" }

func (j *job) origin() api.Origin {
	return api.Origin{Name: j.source.Name(), Tag: j.tag, Repository: j.target.Repository, Digest: cmp.Or(j.wider, j.image.Digest)}
}

// push is the state of one Push or Missing.
type push struct {
	bundle  *artifact.Bundle
	target  *target
	options PushOptions
	jobs    []*job
	// projects is those that Harbor lacks. It answers 401 for all that is in them.
	// https://github.com/goharbor/harbor/blob/v2.10.2/src/server/middleware/v2auth/auth.go (check)
	projects []string
	mu       sync.Mutex // for the jobs' refusals
}

// survey finds out which images the registry has. The caller closes the target.
func survey(ctx context.Context, b *artifact.Bundle, d Destination, options PushOptions) (*push, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	jobs, err := d.assign(b.Index().Images)
	if err != nil {
		return nil, err
	}
	if jobs, err = selectJobs(jobs, options.Only); err != nil {
		return nil, err
	}
	for _, j := range jobs {
		if j.graph, err = b.Graph(j.image); err != nil {
			return nil, err
		}
	}
	t, err := connect(ctx, d, func(text string) { options.Progress.Printf("warning: %s", text) })
	if err != nil {
		return nil, err
	}
	p := &push{bundle: b, target: t, options: options, jobs: jobs}
	for _, step := range []func(context.Context) error{p.surveyProjects, p.surveyImages, p.surveyOrigins} {
		if err := step(ctx); err != nil {
			t.Close()
			return nil, t.explain(err)
		}
	}
	return p, nil
}

// inParallel calls do for each item, in order and a few at a time, until one fails.
func inParallel[T any](ctx context.Context, p *push, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cmp.Or(p.options.Parallel, DefaultParallel))
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}

func (p *push) surveyProjects(ctx context.Context) error {
	if p.target.embedded {
		return nil
	}
	var projects []string
	for _, j := range p.jobs {
		projects = append(projects, harbor.Project(j.target.Repository))
	}
	slices.Sort(projects)
	projects = slices.Compact(projects)
	return p.target.retry(ctx, func(ctx context.Context) (err error) {
		p.projects, err = harbor.LackingProjects(ctx, p.target.Client, projects)
		return err
	})
}

func (p *push) inNewProject(repository string) bool {
	return slices.Contains(p.projects, harbor.Project(repository))
}

func (p *push) surveyImages(ctx context.Context) error {
	return inParallel(ctx, p, p.jobs, func(ctx context.Context, j *job) error {
		if p.inNewProject(j.target.Repository) {
			return nil
		}
		if err := p.target.retry(ctx, func(ctx context.Context) error { return p.surveyImage(ctx, j) }); err != nil {
			return fmt.Errorf("looking for %s: %w", j.target, err)
		}
		return nil
	})
}

func (p *push) surveyImage(ctx context.Context, j *job) (err error) {
	repository := j.target.Repository
	if j.tag != "" {
		existing, err := p.target.Manifest(ctx, repository, j.tag)
		switch {
		case p.takenForAbsent(err):
			return nil
		case errors.Is(err, oci.ErrSchema1):
			if !p.options.Overwrite {
				j.obstacle = fmt.Errorf("%s exists in Docker's schema 1 format; use --overwrite to replace it", j.target)
			}
			return nil
		case err != nil:
			return err
		case string(existing.Digest) == j.image.Digest:
			j.present = true
			return nil
		case p.options.Overwrite:
			return nil
		case !j.pinned():
			return p.compare(ctx, j, existing)
		}
		j.tag = "" // The digest is enough for a pinned image, so what has the tag keeps it.
	}
	if j.present, err = p.target.HasManifest(ctx, repository, j.image.Digest); p.takenForAbsent(err) {
		return nil
	} else if err != nil || !j.present || !j.isReferrer() {
		return err
	}
	listed, native, err := p.target.Referrers(ctx, repository, j.image.Subject)
	j.unlisted = !native && !lists(listed, j.image.Digest)
	return err
}

// takenForAbsent reports whether the answer to a question leaves it to the upload to tell. For what they do not have,
// Quay answers 401 to a token for pulling, and a virtual repository of Artifactory 403; some proxies pass no HEAD.
// https://github.com/google/go-containerregistry/blob/v0.20.6/pkg/v1/remote/pusher.go (manifestExists)
func (p *push) takenForAbsent(err error) bool {
	return client.Status(err) != 0 && p.target.isRefusal(err)
}

func lists(entries []ocispec.Descriptor, digest string) bool {
	return slices.ContainsFunc(entries, func(entry ocispec.Descriptor) bool { return string(entry.Digest) == digest })
}

// compare decides what becomes of a tag that names something else than our image.
func (p *push) compare(ctx context.Context, j *job, existing *oci.Manifest) error {
	top := j.graph.Root()
	ours := []ocispec.Descriptor{top.Descriptor()}
	if top.IsIndex() {
		ours = top.Manifests
	}
	// A signature vouches for our very index, for which a wider one is no substitute.
	signed := slices.ContainsFunc(p.jobs, func(other *job) bool { return other.image.Subject == j.image.Digest })
	if !signed && !slices.ContainsFunc(ours, func(entry ocispec.Descriptor) bool { return !lists(existing.Manifests, string(entry.Digest)) }) {
		j.present = true
		j.wider = string(existing.Digest)
		return nil
	}
	j.overwrites = true
	theirs, err := p.platformsOf(ctx, j.target.Repository, existing, 0)
	if err != nil {
		return err
	}
	dropped := slices.DeleteFunc(platformNames(theirs), func(name string) bool {
		return slices.ContainsFunc(j.image.Platforms, func(own string) bool { return oci.ParsePlatform(own).String() == name })
	})
	if len(dropped) > 0 {
		j.obstacle = fmt.Errorf("%s exists with %s, which the bundle's image lacks; build the bundle for that too, or use --overwrite to drop it", j.target, strings.Join(dropped, ", "))
	}
	return nil
}

// platformsOf lists what a manifest or index in the registry runs on.
func (p *push) platformsOf(ctx context.Context, repository string, d *oci.Manifest, depth int) ([]oci.Platform, error) {
	var found []oci.Platform
	if d.HasImageConfig() {
		config, err := p.target.Config(ctx, repository, d.Config)
		if client.IsNotFound(err) {
			return nil, nil // It runs nowhere.
		} else if err != nil {
			return nil, err
		}
		platform, err := oci.PlatformIn(config)
		if err != nil {
			return nil, err
		}
		found = append(found, platform)
	}
	for _, entry := range d.Manifests {
		if entry.Platform != nil || depth >= maxIndexDepth {
			found = append(found, oci.PlatformOf(entry))
			continue
		}
		child, err := p.target.Manifest(ctx, repository, string(entry.Digest))
		if err != nil {
			return nil, err
		}
		below, err := p.platformsOf(ctx, repository, child, depth+1)
		if err != nil {
			return nil, err
		}
		found = append(found, below...)
	}
	return slices.DeleteFunc(found, oci.Platform.IsZero), nil
}

func (p *push) surveyOrigins(ctx context.Context) error {
	if !p.target.embedded {
		return nil
	}
	return p.target.retry(ctx, func(ctx context.Context) error {
		recorded, err := p.target.Origins(ctx)
		for _, j := range p.jobs {
			j.unrecorded = !slices.Contains(recorded, j.origin())
		}
		return err
	})
}
