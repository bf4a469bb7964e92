package builder

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/registry"
)

// carryMentions resolves the images that a chart or YAML names, and records them in its file.
// defaults are what a chart names when no value points to the site's registry.
func (b *builder) carryMentions(ctx context.Context, file *artifact.File, mentions, defaults []kubeyaml.Mention) error {
	wanted := map[string]kubeyaml.Mention{} // by reference, the surest of each
	for _, m := range mentions {
		if b.Manifest.Ignores(m.Image) {
			file.Ignored = append(file.Ignored, m.Image)
			continue
		}
		ref, err := imageref.Parse(m.Image)
		if err != nil {
			return fmt.Errorf("%s: %w; if something replaces it in the cluster, list it under ignoreImages", m.Where, err)
		}
		reference := ref.String()
		if ref.Registry == b.siteRegistry() && !slices.Contains(b.Manifest.Spec.Images, reference) {
			if reference = b.sourceOf(ref, slices.Concat(defaults, mentions)); reference == "" {
				b.leaveToSite(file, m)
				continue
			}
			if file.Aliases == nil {
				file.Aliases = map[string]string{}
			}
			file.Aliases[m.Image] = reference
			if !b.Cluster.InstallsRegistry() { // The site's own may have what the source lacks.
				m.Certainty = min(m.Certainty, kubeyaml.Named)
			}
		}
		if other, seen := wanted[reference]; !seen || m.Certainty > other.Certainty {
			wanted[reference] = m
		}
	}
	each(b, slices.Sorted(maps.Keys(wanted)), func(reference string) {
		if m := wanted[reference]; m.Certainty == kubeyaml.Runs || slices.Contains(b.listedImages(), reference) {
			b.carryImage(ctx, reference)
		} else if !b.carryCandidate(ctx, reference, file.Name+": "+m.Where) {
			return
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		file.Images = append(file.Images, reference)
	})
	maps.DeleteFunc(file.Aliases, func(_, source string) bool { return !slices.Contains(file.Images, source) })
	for _, list := range []*[]string{&file.Images, &file.Ignored} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return nil
}

// carryCandidate carries what only seems to be an image, if its registry knows it. A registry that
// does not answer is an error all the same, or a bad link would leave images out.
func (b *builder) carryCandidate(ctx context.Context, reference, where string) (carried bool) {
	var image *registry.Resolved
	var err error
	absence := absentPin(fetch.Sum([]byte(reference)))
	_, isArchived := b.archives.Find(reference)
	if _, locked := lookup(b.lock, &b.lock.Absent, absence); !locked || isArchived {
		image, err = b.resolveImage(ctx, reference, b.Manifest.Spec.Arches)
	}
	pull, isPull := errors.AsType[*registry.PullError](err)
	isAbsent := isPull && (pull.IsAbsent() || pull.IsNoRegistry())
	switch {
	case image != nil:
		b.keepImage(reference, image)
		b.note(artifact.NoteAdded, reference, "found in %s", where)
		return true
	case err == nil, isAbsent:
		replace(b.lock, &b.lock.Absent, absence)
		b.gap("%s (%s) is not carried: no registry gives such an image for these architectures", reference, where)
	default:
		p := classify(b.withArchiveHint(reference, err))
		p.detail += " (named in " + where + ")"
		p.fix += "; or list what is not wanted under ignoreImages"
		b.fail(reference, &p)
	}
	return false
}

// siteRegistry returns the host of the Cluster's registry, or "".
func (b *builder) siteRegistry() string {
	if b.Cluster == nil {
		return ""
	}
	return registry.NamingFor(b.Cluster, "").Host()
}

// sourceOf returns the image that a name in the site's registry stands for, or "". That is one which
// a push would put there, or which has the same path. The Manifest's images come first, then named.
func (b *builder) sourceOf(site imageref.Ref, named []kubeyaml.Mention) string {
	naming := registry.NamingFor(b.Cluster, "")
	known := b.listedImages()
	for _, m := range named {
		known = append(known, m.Image)
	}
	for _, name := range known {
		source, err := imageref.Parse(name)
		if err != nil || source.Registry == site.Registry {
			continue
		}
		source.Tag = site.Tag
		source.Digest = site.Digest
		samePath := site.Name() == naming.Registry+"/"+source.Repository || site.Name() == naming.Registry+"/"+strings.TrimPrefix(source.Repository, "library/")
		if target, _ := naming.Target(source.String()); target == site.String() || samePath {
			return source.String()
		}
	}
	// Some sites keep the source's registry as a directory.
	below := strings.TrimPrefix(site.String(), naming.Registry+"/")
	if first, _, nested := strings.Cut(below, "/"); nested && first != site.Registry && imageref.LooksLikeHost(first) {
		source, _ := imageref.Normalize(below)
		return source
	}
	return ""
}

// leaveToSite deals with a name in the site's registry whose source is unknown. Only a registry that is there already can have it.
func (b *builder) leaveToSite(file *artifact.File, m kubeyaml.Mention) {
	if b.Cluster.InstallsRegistry() && m.Certainty == kubeyaml.Runs {
		b.fail(m.Image, &problem{
			kind: "no source", detail: file.Name + " names it in the cluster's registry, and nothing says where it comes from",
			fix: "list its source under images; or, if you push it yourself, list it under ignoreImages",
		})
		return
	}
	b.gap("%s (%s: %s) is not carried: the site's registry must have it", m.Image, file.Name, m.Where)
}
