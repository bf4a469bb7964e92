package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog/cni"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// Options are what Complete cannot read from the two files.
type Options struct {
	// China takes added images and versions from KubeKey's mirrors, as KKZONE=cn asks.
	China bool
	// LocalStorage adds OpenEBS, as --with-local-storage asks.
	LocalStorage bool
	// Locked is what a lock file pins. For a Kubernetes version that it has, that wins over this release's defaults.
	Locked *artifact.Index
}

// Additions are what a cluster needs and a Manifest does not list.
type Additions struct {
	Components []AddedComponent
	Images     []AddedImage
	// Networks includes those that the Manifest lists under components.
	Networks []NetworkFile
	Warnings []string

	// bundle is what is listed or added so far, with no architectures.
	bundle *inventory
}

// PluginImages returns the references to carry for the images that one of Networks names.
func (a *Additions) PluginImages(f NetworkFile, named []string) []string {
	s := &Selection{bundle: a.bundle, d: Decisions{Network: f.Name, NetworkVersion: f.tag}}
	return slices.Compact(slices.Sorted(maps.Values(s.PluginImages(named))))
}

// AddedComponent is a binary to carry for every architecture.
type AddedComponent struct {
	Component artifact.Component
	Version   string
	// Reason is what needs it, such as "Kubernetes v1.30.3".
	Reason string
}

// AddedImage is an image to carry.
type AddedImage struct {
	Reference string
	Reason    string
}

// NetworkFile is a network plugin's YAML or chart. Upstream publishes no checksum.
type NetworkFile struct {
	Name, Version string
	IsChart       bool
	// Its URL is the Manifest's, else upstream's. LocalPath, if set, wins over that, and is resolved.
	cni.Download
	LocalPath, SHA256 string
	// Path is where it goes in the bundle. It is empty for network.manifestPath, which is read only for its images.
	Path string

	// tag is that of the plugin's main image.
	tag string
}

// Complete returns what to add to a Manifest so that the bundle can install a cluster:
// the given one or, if c is nil, a plain one of each Kubernetes version that it lists.
// What the Manifest lists always wins, even if it is of no use: Check says so.
func Complete(m *manifest.Manifest, c *manifest.Cluster, options Options) (*Additions, error) {
	cp := &completer{m: m, options: options, locked: newInventory(cmp.Or(options.Locked, &artifact.Index{}))}
	cp.bundle = newInventory(Listed(m))
	versions := cp.bundle.versions(artifact.Kubeadm)
	newest := kubeversion.For(kubeversion.Version{Major: 1, Minor: kubeversion.NewestMinor})

	cp.hasCharts = len(m.Spec.Charts) > 0
	if c != nil && c.AddonsOnly {
		cp.hasCharts = cp.hasCharts || hasCharts(c)
		if version, err := kubeversion.Parse(c.Spec.Kubernetes.Version); err == nil {
			newest = kubeversion.For(version)
		}
		c = nil
	}
	etcdService := c == nil
	if c != nil {
		d, err := cp.cluster(c)
		if err != nil {
			return nil, err
		}
		// The bundle's other versions are steps of an upgrade, or serve other clusters.
		versions = slices.DeleteFunc(versions, func(v string) bool { return v == d.KubernetesVersion })
		newest = d.Traits()
		etcdService = d.EtcdType == EtcdKubeKey
	}
	for i, version := range versions {
		v, err := kubeversion.Parse(version)
		if err != nil {
			return nil, fault.Invalid.Errorf("%s: kubernetesDistributions: %w", m.Path(), err)
		}
		if i == 0 && c == nil {
			newest = kubeversion.For(v)
		}
		if err := cp.plain(kubeversion.For(v), etcdService); err != nil {
			return nil, err
		}
	}
	cp.companions(newest, c == nil && len(versions) > 0)
	return &cp.Additions, nil
}

// Singles returns a Manifest's entries for the components that have one version.
func Singles(c *manifest.Components) map[artifact.Component]*manifest.Source {
	return map[artifact.Component]*manifest.Source{
		artifact.Helm: &c.Helm, artifact.CNI: &c.CNI, artifact.Etcd: &c.Etcd, artifact.Crictl: &c.Crictl,
		artifact.Calicoctl: &c.Calicoctl, artifact.Runc: &c.Runc, artifact.CRIDockerd: &c.CRIDockerd,
		artifact.Registry: &c.DockerRegistry, artifact.Harbor: &c.Harbor, artifact.Compose: &c.DockerCompose,
	}
}

// Listed returns the binaries and images that a Manifest lists, as an index with no architectures.
func Listed(m *manifest.Manifest) *artifact.Index {
	index := &artifact.Index{}
	add := func(source manifest.Source, components ...artifact.Component) {
		for _, component := range components {
			if source.IsSet() {
				index.Files = append(index.Files, artifact.File{Component: component, Version: source.Version})
			}
		}
	}
	for _, d := range m.Spec.KubernetesDistributions {
		add(d.Source, artifact.Kubeadm, artifact.Kubelet, artifact.Kubectl)
	}
	c := m.Spec.Components
	for _, runtime := range c.ContainerRuntimes {
		add(runtime.Source, artifact.Component(runtime.Type))
	}
	for component, source := range Singles(&c) {
		add(*source, component)
	}
	for _, reference := range m.Spec.Images {
		index.Images = append(index.Images, artifact.Image{Reference: reference})
	}
	return index
}

type completer struct {
	Additions
	m       *manifest.Manifest
	options Options
	locked  *inventory
	// hasCharts means that the bundle has one that only a deploy, or no known cluster, will install.
	hasCharts bool
}

func (cp *completer) suitable(t kubeversion.Traits) kubeversion.Components {
	if cp.options.China {
		return t.SuitableInChina
	}
	return t.Suitable
}

func (cp *completer) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); text != "" && !slices.Contains(cp.Warnings, text) {
		cp.Warnings = append(cp.Warnings, text)
	}
}

func (cp *completer) decide(c *manifest.Cluster) (Decisions, error) {
	index := &artifact.Index{Files: cp.bundle.files}
	for _, image := range cp.bundle.all {
		index.Images = append(index.Images, image.Image)
	}
	d, _, err := Decide(c, index, nil)
	d.LocalStorage = d.LocalStorage || cp.options.LocalStorage
	return d, err
}

// cluster adds what one Cluster needs.
func (cp *completer) cluster(c *manifest.Cluster) (Decisions, error) {
	if c.Spec.Kubernetes.Version == "" && !cp.bundle.has(artifact.Kubeadm) {
		return Decisions{}, fault.Unmet.Errorf("neither file names a version of Kubernetes: add one under kubernetesDistributions in %s, or give --addons-only for a bundle to deploy", cp.m.Path())
	}
	d, err := cp.decide(c)
	if err != nil {
		return d, err
	}
	if cp.bundle.has(artifact.Kubeadm) && !slices.Contains(cp.bundle.versions(artifact.Kubeadm), d.KubernetesVersion) {
		cp.warn("%sthe Cluster asks for Kubernetes %s, which the Manifest does not list: it is added", position(c, "kubernetes.version"), d.KubernetesVersion)
	}
	if p := d.Plugin(); p.HasPods() {
		d.NetworkVersion = cp.pluginVersion(p, d.Traits())
		f := cp.network(p, d.NetworkVersion)
		if local := c.Spec.Network.ManifestPath; local != "" {
			f.Path = ""
			f.LocalPath = cmp.Or(existing(c.Resolve(local)), f.LocalPath)
		}
		cp.addNetwork(f)
	}
	w := requirementsOf(c, d)
	w.files = slices.DeleteFunc(w.files, func(f requiredFile) bool { return len(hostsIn(c, f.on)) == 0 })
	s := cp.selection(d)
	if c.KubeSphere != nil {
		s = s.WithKubeSphere(c.KubeSphere.Version)
	}
	cp.add(s, w)
	return d, nil
}

// plain adds what any cluster of a release needs. With eitherEtcd, that includes both kinds of etcd.
func (cp *completer) plain(t kubeversion.Traits, eitherEtcd bool) error {
	c := &manifest.Cluster{}
	c.Spec.Kubernetes.Version = t.Version.String()
	c.Spec.Network.Plugin = NetworkBridge
	d, err := cp.decide(c)
	if err != nil {
		return err
	}
	w := requirementsOf(c, d)
	if eitherEtcd {
		w.file(nodes, "etcd.type kubekey", artifact.Etcd)
	}
	if eitherEtcd && !t.Dockershim && cp.bundle.has(artifact.Docker) {
		w.file(nodes, "Docker", artifact.CRIDockerd)
	}
	cp.add(cp.selection(d), w)
	return nil
}

// companions adds what the Manifest's own entries are useless without. With anyNetwork,
// a plugin's image is enough to ask for the rest of it.
func (cp *completer) companions(t kubeversion.Traits, anyNetwork bool) {
	w := &requirements{}
	if cp.bundle.has(artifact.Containerd) {
		w.file(nodes, "containerd", artifact.Runc)
	}
	if cp.bundle.has(artifact.Harbor) {
		w.harbor()
	}
	if cp.hasCharts {
		w.file(nodes, "charts", artifact.Helm)
	}
	d := Decisions{KubernetesVersion: t.Version.String()}
	cp.add(cp.selection(d), w)

	for _, p := range Plugins {
		hasImage := anyNetwork && len(cp.bundle.images[MainRole(p)]) > 0
		if !cp.source(p).IsSet() && !hasImage {
			continue
		}
		d.Network = p.Name
		d.NetworkVersion = cp.pluginVersion(p, t)
		cp.addNetwork(cp.network(p, d.NetworkVersion))
		w = &requirements{}
		w.plugin(p)
		cp.add(cp.selection(d), w)
	}
	if multus := cp.m.Spec.Components.Multus; multus.IsSet() {
		w = &requirements{}
		w.image(nodes, "components.multus", Multus)
		cp.add(cp.selection(d), w)
		if multus.URL != "" || multus.LocalPath != "" {
			cp.addNetwork(cp.networkFile(string(Multus), multus, cmp.Or(multus.Version, cp.suitable(t).Multus), cni.Download{FileName: "multus.yaml"}))
		}
	}
}

// source returns what the Manifest's components say of a plugin.
func (cp *completer) source(p *cni.Plugin) manifest.Source {
	if p.Source == nil {
		return manifest.Source{}
	}
	return *p.Source(&cp.m.Spec.Components)
}

// pluginVersion is that of the Manifest's entry for the plugin, else of its listed images, else of its CLI, else the default.
func (cp *completer) pluginVersion(p *cni.Plugin, t kubeversion.Traits) string {
	versions := []string{cp.source(p).Version}
	for _, image := range p.Images {
		if !image.OwnVersion {
			versions = append(versions, cp.bundle.tags(Role(image.Role))...)
		}
	}
	versions = append(versions, cp.bundle.versions(p.CLI)...)
	return cmp.Or(cmp.Or(versions...), cp.unlessLocked(t, p.DefaultVersion(t.Version, cp.options.China), cp.locked.tags(MainRole(p))))
}

func (cp *completer) network(p *cni.Plugin, tag string) NetworkFile {
	f := cp.networkFile(p.Name, cp.source(p), releaseOf(tag), p.Download(releaseOf(tag)))
	f.IsChart = p.Chart != nil
	f.tag = tag
	return f
}

func (cp *completer) networkFile(name string, source manifest.Source, version string, download cni.Download) NetworkFile {
	source.Version = version
	at := source.Locate(name, "")
	if at.URL != "" { // Upstream's mirrors may not have that file.
		download = cni.Download{URL: at.URL, FileName: download.FileName}
	}
	return NetworkFile{
		Name: name, Version: version, Path: artifact.AddonPath(name, download.FileName),
		Download: download, LocalPath: cp.m.Resolve(at.LocalPath), SHA256: at.SHA256,
	}
}

func (cp *completer) addNetwork(f NetworkFile) {
	if !slices.Contains(cp.Networks, f) {
		cp.Networks = append(cp.Networks, f)
	}
}

// unlessLocked returns a default, or what the lock has in its place: the defaults move from one release of kkbundle to the next.
func (cp *completer) unlessLocked(t kubeversion.Traits, byDefault string, locked []string) string {
	isOtherRelease := cp.bundle.has(artifact.Kubeadm) && !slices.Contains(cp.locked.versions(artifact.Kubeadm), t.Version.String())
	if len(locked) == 0 || slices.Contains(locked, byDefault) || isOtherRelease {
		return byDefault
	}
	return locked[0]
}

func (cp *completer) selection(d Decisions) *Selection {
	return &Selection{bundle: cp.bundle, d: d, traits: d.Traits()}
}

// add adds all that is wanted and not there yet.
func (cp *completer) add(s *Selection, w *requirements) {
	cp.warn("%s", s.traits.Warning)
	versions := cp.suitable(s.traits)
	for _, want := range w.files {
		if _, ok := s.File(want.component, ""); ok && !cp.addedUnfit(want.component, s.traits) {
			continue
		}
		fitting := slices.DeleteFunc(cp.locked.versions(want.component), func(v string) bool { return unfit(want.component, v, s.traits) != "" })
		version := cp.unlessLocked(s.traits, suitableVersion(want.component, s.traits, versions), fitting)
		cp.Components = append(cp.Components, AddedComponent{want.component, version, want.why})
		cp.bundle.files = append(cp.bundle.files, artifact.File{Component: want.component, Version: version})
	}
	versions.Multus = cmp.Or(cp.m.Spec.Components.Multus.Version, versions.Multus)
	for _, want := range w.images {
		if cp.covered(s, want.role, versions) {
			continue
		}
		reference := s.reference(want.role, versions, cp.options.China)
		var pinned []string
		for _, c := range (&Selection{bundle: cp.locked, d: s.d, traits: s.traits, kubeSphere: s.kubeSphere}).candidates(want.role) {
			pinned = append(pinned, c.Reference)
		}
		reference = cp.unlessLocked(s.traits, reference, pinned)
		cp.Images = append(cp.Images, AddedImage{reference, want.why})
		cp.bundle.addImage(artifact.Image{Reference: reference})
	}
}

// addedUnfit reports whether all versions of a component were added for other releases, and none suits this one.
// Each release gets its own minor of etcd, which an upgrade cannot skip.
func (cp *completer) addedUnfit(component artifact.Component, t kubeversion.Traits) bool {
	added := slices.ContainsFunc(cp.Components, func(a AddedComponent) bool { return a.Component == component })
	return added && !slices.ContainsFunc(cp.bundle.versions(component), func(v string) bool {
		isOwnMinor := component != artifact.Etcd || minorOf(v) == minorOf(cp.suitable(t).Etcd)
		return unfit(component, v, t) == "" && isOwnMinor
	})
}

// covered reports whether a role has its image. One that was added for another release
// does not count where each release has a tag of its own.
func (cp *completer) covered(s *Selection, role Role, versions kubeversion.Components) bool {
	return slices.ContainsFunc(s.candidates(role), func(c candidate) bool {
		added := slices.ContainsFunc(cp.Images, func(a AddedImage) bool { return a.Reference == c.Reference })
		return !added || role.spec().family != "" || c.ref.Tag == role.suitableTag(versions)
	})
}

// reference returns the image to add for a role: beside the rest of its family, else upstream's.
func (s *Selection) reference(role Role, versions kubeversion.Components, china bool) string {
	spec := role.spec()
	published := role.upstream
	if china {
		published = func(tag string) string { return role.inChina(tag, s.traits) }
	}
	if spec.family == "" {
		return published(role.suitableTag(versions))
	}
	tag := cmp.Or(s.familyTag(spec.family), PluginNamed(string(spec.family)).DefaultVersion(s.traits.Version, china))
	if home := s.home(spec.family); home != "" {
		return home + "/" + spec.baseName() + ":" + tag
	}
	return published(tag)
}

func suitableVersion(component artifact.Component, t kubeversion.Traits, v kubeversion.Components) string {
	return cmp.Or(map[artifact.Component]string{
		artifact.Containerd: v.Containerd, artifact.Runc: v.Runc, artifact.Docker: v.Docker, artifact.CRIDockerd: v.CRIDockerd,
		artifact.CNI: v.CNI, artifact.Crictl: v.Crictl, artifact.Etcd: v.Etcd, artifact.Helm: v.Helm,
		artifact.Harbor: v.Harbor, artifact.Compose: v.Compose,
	}[component], t.Version.String())
}
