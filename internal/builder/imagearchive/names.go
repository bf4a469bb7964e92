package imagearchive

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/oci"
)

// newEntry reads what an archive calls an image. A lone word is a tag, and a lone digest is an image ID.
func newEntry(text string, load func() (*manifest, error)) entry {
	name, err := imageref.Normalize(text)
	if err != nil || imageref.IsTag(text) || imageref.IsDigest(text) {
		return entry{tag: text, load: load}
	}
	return entry{name: name, load: load}
}

// choose returns the entries that the Source's Name picks out, or else all.
func (a *archive) choose(entries []entry) []entry {
	if a.Name == "" {
		return entries
	}
	ref, _ := imageref.Parse(a.Name)
	chosen := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool {
		hasTag := e.tag != "" && e.tag == ref.Tag
		return e.name != a.Name && !hasTag
	})
	if len(chosen) == 0 {
		return entries
	}
	return chosen
}

// addImages loads the entries and names them. The Source's Name goes to those that have none or, if all have one, to all.
func (a *archive) addImages(entries []entry) error {
	entries = a.choose(entries)
	loaded := make([]*manifest, len(entries))
	named := map[digest.Digest]bool{}
	for i, e := range entries {
		var err error
		if loaded[i], err = e.load(); err != nil {
			return err
		}
		if e.name != "" {
			named[loaded[i].Digest] = true
		}
	}
	hasImages := slices.ContainsFunc(loaded, (*manifest).runs)
	var nameless []int
	for i, e := range entries {
		isAttachment := hasImages && !loaded[i].runs() // such as a signature
		if e.name == "" && !named[loaded[i].Digest] && !isAttachment {
			nameless = append(nameless, i)
		}
	}
	if len(nameless) > 0 && a.Name == "" {
		return noName(entries[nameless[0]], loaded[nameless[0]])
	}
	for i, e := range entries {
		name := e.name
		isRenamed := name != "" && len(nameless) == 0
		if isRenamed || slices.Contains(nameless, i) {
			name = cmp.Or(a.Name, name)
		}
		if name == "" {
			continue
		}
		if err := a.addImage(name, loaded[i], entries); err != nil {
			return err
		}
	}
	return nil
}

// runs reports whether m is for some platform.
func (m *manifest) runs() bool { return m.IsIndex() || !m.platform.IsZero() }

func noName(e entry, m *manifest) error {
	detail := fmt.Sprintf("its image %.19s has no name", cmp.Or(m.Config.Digest, m.Digest))
	if e.tag != "" {
		detail += fmt.Sprintf(", only %.200q", e.tag)
	}
	return &Error{"no name", detail, "write the entry as {localPath: FILE, name: REPOSITORY:TAG}, or save the image by its name"}
}

// addImage gives m a name. If another image has it already, the two must be for different platforms, and become one.
func (a *archive) addImage(name string, m *manifest, entries []entry) error {
	if ref, _ := imageref.Parse(name); ref.Digest != "" {
		if m = a.manifests[digest.Digest(ref.Digest)]; m == nil {
			return &Error{"wrong digest", "it does not hold all of a manifest or index with the digest of " + name,
				"give the entry a name with a tag and no digest, or write an OCI archive with all of the image's platforms"}
		}
	}
	before, taken := a.images[name]
	if taken && before.Digest != m.Digest {
		parts, clash := a.join(before.manifest, m)
		if clash != "" {
			return a.twoImages(name, clash, entries)
		}
		index, err := oci.NewIndex(parts)
		if err != nil {
			return err
		}
		if m, err = a.keep(index, nil); err != nil {
			return err
		}
	}
	a.images[name] = image{m, slices.Compact(append(before.archives, a.Label))}
	return nil
}

func (a *archive) twoImages(name, platform string, entries []entry) error {
	others := slices.DeleteFunc(slices.Clone(a.Archives(name)), func(label string) bool { return label == a.Label })
	if len(others) > 0 {
		return &Error{"listed twice", fmt.Sprintf("it and %s have different images of %s for %s", strings.Join(others, ", "), name, platform),
			"remove one of the archives, or give it another name"}
	}
	var has []string
	for _, e := range entries {
		has = append(has, fmt.Sprintf("%.200q", cmp.Or(e.name, e.tag)))
	}
	return &Error{"several images", fmt.Sprintf("%s would stand for more than one image for %s; the archive has %s", name, platform, strings.Join(has, ", ")),
		"leave name out, give the name or tag of one of its images, or save each image to its own file"}
}

// join returns the entries of an index of both images, in an order that is not that of the arguments.
// If the two have different images for a platform, it returns that instead.
func (s *Store) join(first, second *manifest) (parts []ocispec.Descriptor, clash string) {
	parts = first.parts()
	for _, d := range second.parts() {
		platform := oci.PlatformOf(d).String()
		subject := oci.AttestationOf(d)
		i := slices.IndexFunc(parts, func(other ocispec.Descriptor) bool {
			isRival := subject == "" && oci.AttestationOf(other) == "" && oci.PlatformOf(other).String() == platform
			return other.Digest == d.Digest || isRival
		})
		if i < 0 {
			parts = append(parts, d)
		} else if s.imageID(parts[i]) != s.imageID(d) {
			return nil, cmp.Or(platform, "any platform")
		}
	}
	// Of one image in two forms the first was kept, which the attestations of the second are not about.
	all := slices.Clone(parts)
	parts = slices.DeleteFunc(parts, func(d ocispec.Descriptor) bool {
		subject := cmp.Or(oci.AttestationOf(d), d.Digest)
		return !slices.ContainsFunc(all, func(other ocispec.Descriptor) bool { return other.Digest == subject })
	})
	slices.SortFunc(parts, func(x, y ocispec.Descriptor) int {
		return cmp.Or(cmp.Compare(oci.AttestationOf(x), oci.AttestationOf(y)),
			cmp.Compare(oci.PlatformOf(x).String(), oci.PlatformOf(y).String()), cmp.Compare(x.Digest, y.Digest))
	})
	return parts, ""
}

// imageID is the same for all forms of one image, however their layers are compressed.
func (s *Store) imageID(d ocispec.Descriptor) digest.Digest {
	if m := s.manifests[d.Digest]; m.HasImageConfig() {
		return m.Config.Digest
	}
	return d.Digest
}

// parts returns the entries of an index, or the one entry that an index would have for a manifest.
func (m *manifest) parts() []ocispec.Descriptor {
	if m.IsIndex() {
		return slices.Clone(m.Manifests)
	}
	d := m.Descriptor()
	if p := m.platform; !p.IsZero() {
		d.Platform = &ocispec.Platform{OS: p.OS, Architecture: p.Architecture, Variant: p.Variant}
	}
	return []ocispec.Descriptor{d}
}
