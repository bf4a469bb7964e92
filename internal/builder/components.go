package builder

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// componentRelease is one version of a component, for all architectures.
type componentRelease struct {
	component artifact.Component
	source    manifest.Source
}

// releases returns what the Manifest lists, then what was added to it.
func (b *builder) releases() []componentRelease {
	spec := b.Manifest.Spec
	var list []componentRelease
	for _, distribution := range spec.KubernetesDistributions {
		for _, component := range []artifact.Component{artifact.Kubeadm, artifact.Kubelet, artifact.Kubectl} {
			list = append(list, componentRelease{component, distribution.Source})
		}
	}
	for _, runtime := range spec.Components.ContainerRuntimes {
		list = append(list, componentRelease{artifact.Component(runtime.Type), runtime.Source})
	}
	for component, source := range catalog.Singles(&spec.Components) {
		list = append(list, componentRelease{component, *source})
	}
	for _, added := range b.additions.Components {
		// The Manifest may have said where a component comes from, and left its version open.
		open := slices.IndexFunc(list, func(p componentRelease) bool { return p.component == added.Component && p.source.Version == "" })
		if open < 0 {
			open = len(list)
			list = append(list, componentRelease{component: added.Component})
		}
		list[open].source.Version = added.Version
	}
	return slices.DeleteFunc(list, func(p componentRelease) bool { return p.source.Version == "" })
}

// nodeArches returns the listed architectures that binaries are published for. The others get images only.
func (b *builder) nodeArches() []string {
	var arches []string
	for _, platform := range b.Manifest.Spec.Arches {
		arch, _, _ := strings.Cut(strings.TrimPrefix(platform, "linux/"), "/")
		hasBinaries := arch == "amd64" || arch == "arm64"
		if hasBinaries && !slices.Contains(arches, arch) {
			arches = append(arches, arch)
		}
	}
	return arches
}

func (b *builder) componentRequests() []request {
	var requests []request
	for _, p := range b.releases() {
		for _, arch := range b.nodeArches() {
			if p.component == artifact.Harbor && arch != "amd64" && !kubeversion.HarborHasArm(p.source.Version) {
				b.note(artifact.NoteWarning, "harbor "+p.source.Version, "it is published for amd64 only, and left out for %s", arch)
				continue
			}
			req, err := b.releaseRequest(p, arch)
			if err != nil {
				b.fail(label(req.file), err)
			} else if !slices.ContainsFunc(requests, func(other request) bool { return other.file.Path == req.file.Path }) {
				requests = append(requests, req)
			}
		}
	}
	return requests
}

func (b *builder) releaseRequest(p componentRelease, arch string) (request, error) {
	version := p.source.Version
	file := artifact.File{Path: artifact.FilePath(p.component, version, arch), Component: p.component, Version: version, Arch: arch}
	release, err := fetch.Locate(string(p.component), version, arch, b.Zone)
	req := b.override(request{file: file, Release: release}, p.source.Locate(string(p.component), arch))
	if p.component == artifact.Helm {
		req.member = "helm"
	}
	return req, err
}

// override applies what the Manifest says about a file's source.
func (b *builder) override(req request, where manifest.Location) request {
	if where.URL != "" && where.URL != req.URL { // It may be another build, which upstream's hash would not fit.
		req.Release = fetch.Release{URL: where.URL}
	}
	req.localPath = b.Manifest.Resolve(where.LocalPath)
	req.sha256 = where.SHA256
	return req
}

func repositoryFile(system manifest.OperatingSystem) artifact.File {
	id := artifact.OS{ID: system.ID, Version: system.Version}
	return artifact.File{Path: artifact.RepositoryPath(id, system.Arch), Component: artifact.Repository, Version: id.Version, Arch: system.Arch, OS: &id}
}

func (b *builder) isoRequests() []request {
	var requests []request
	for _, system := range b.Manifest.Spec.OperatingSystems {
		if iso := system.Repository.ISO; system.HasISO() {
			where := manifest.Location{URL: iso.URL, LocalPath: iso.LocalPath, SHA256: iso.Checksum}
			requests = append(requests, b.override(request{file: repositoryFile(system)}, where))
		}
	}
	return requests
}

// resolvedManifest returns the Manifest with what was added to it, and without credentials or this machine's paths.
func (b *builder) resolvedManifest() (json.RawMessage, error) {
	m := *b.Manifest
	m.Spec.Components.ContainerRuntimes = nil
	m.Spec.Images = nil
	for _, p := range b.releases() {
		if source, ok := catalog.Singles(&m.Spec.Components)[p.component]; ok {
			*source = p.source
		} else if cri.Named(string(p.component)) != nil {
			m.Spec.Components.ContainerRuntimes = append(m.Spec.Components.ContainerRuntimes, manifest.ContainerRuntime{Type: string(p.component), Source: p.source})
		}
	}
	for _, image := range b.imageList() {
		if image.Subject == "" {
			m.Spec.Images = append(m.Spec.Images, image.Reference)
		}
	}
	data, err := json.Marshal(&m)
	if err != nil {
		return nil, err
	}
	// Scrubbing the tree, rather than known fields, covers fields that are added later.
	var tree any
	if err := json.Unmarshal(data, &tree); err != nil {
		return nil, err
	}
	return json.Marshal(scrub("", tree))
}

func scrub(key string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name, field := range v {
			v[name] = scrub(name, field)
		}
	case []any:
		for i := range v {
			v[i] = scrub(key, v[i])
		}
	case string:
		switch {
		case strings.Contains(v, "\n"): // an armoured key
		case strings.Contains(v, "://"):
			return fetch.Public(v)
		case key == "localPath" || key == "localPackages" || key == "path" || key == "valuesFile" || key == "key":
			return filepath.Base(v)
		}
	}
	return value
}
