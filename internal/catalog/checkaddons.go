package catalog

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

// network checks the plugin's YAML or chart, and the images that it names.
func (ck *checker) network() error {
	d := ck.d
	p := d.Plugin()
	if !d.deploysPlugin() {
		return nil
	}
	if p == Plugins[0] && d.NetworkVersion == "" && ck.c.Spec.Network.Plugin == "" {
		ck.lacks(p.String(), "a Cluster file with no network.plugin asks for it; either build with -f, which adds it, or set network.plugin to bridge, which enforces no NetworkPolicy")
		return nil
	}
	if held := ck.bundle.versions(artifact.CNI); p.Conflict != nil && len(held) > 0 {
		if what, why := p.Conflict(d.NetworkVersion, held[0]); what != "" {
			ck.lacks(what, "%s", why)
		}
	}
	source, ok := ck.Network(ck.c)
	local := ck.c.Spec.Network.ManifestPath
	switch {
	case !ok && local != "":
		ck.absentHere("network.manifestPath", local)
	case !ok:
		what := map[bool]string{false: "the YAML of ", true: "the chart of "}[p.Chart != nil]
		ck.lacks(strings.TrimSpace(what+d.Network+" "+d.NetworkVersion), "needed for network.plugin %s; a local copy will do, named in network.manifestPath", d.Network)
	case ck.unsigned(source) && p.Source == nil:
		ck.refuseUnsigned(source, "drop network.manifestPath and "+packAddon)
	case ck.unsigned(source):
		ck.refuseUnsigned(source, fmt.Sprintf("name it in the Manifest's components.%s.localPath, in place of network.manifestPath", d.Network))
	case p.Chart == nil:
		images, err := ck.imagesOf(source, nil)
		if err != nil {
			return err
		}
		if local != "" {
			ck.sameRelease(images, source)
		}
		why := "network.plugin " + d.Network
		for _, reference := range slices.Sorted(maps.Values(ck.PluginImages(images))) {
			if image, ok := ck.Named(reference); ok {
				ck.platforms(image, ck.arches(nodes), why)
			} else if RoleOf(reference) != MainRole(p) && reference != d.Images[RoleOf(reference)] {
				ck.named([]string{reference}, why)
			}
		}
	}
	return nil
}

// sameRelease checks that the user's YAML is of the minor whose images it is going to get. A newer one may run binaries that they lack.
func (ck *checker) sameRelease(images []string, source Source) {
	p := ck.d.Plugin()
	version := ck.d.NetworkVersion
	_, known := kubeversion.ParseComponent(version)
	for _, name := range images {
		ref, err := imageref.Parse(name)
		_, numbered := kubeversion.ParseComponent(ref.Tag)
		if err != nil || roleOf(ref) != MainRole(p) || !known || !numbered || minorOf(ref.Tag) == minorOf(version) {
			continue
		}
		if url := p.Download(version).URL; older(version, ref.Tag) {
			ck.lacks("the images of "+ck.d.Network+" "+ref.Tag, "%s is of that release, and the bundle's are %s, whose YAML is %s", source, version, url)
		} else {
			ck.warn("%s is of %s %s, but gets the bundle's images of %s, whose YAML is %s", source, ck.d.Network, ref.Tag, version, url)
		}
		return
	}
}

const packAddon = "build with -f, which packs it"

func (ck *checker) unsigned(source Source) bool { return ck.options.Signed && !source.InBundle() }

func (ck *checker) refuseUnsigned(source Source, fix string) {
	ck.lacks("a signed copy of "+source.LocalPath, "with --pubkey, only what the signature covers is applied; %s", fix)
}

// absentHere reports a local file that the Cluster names and that is not there.
func (ck *checker) absentHere(field, name string) {
	if ck.onSite() {
		ck.missing = append(ck.missing, Missing{
			What: "the local file " + ck.c.Resolve(name),
			Why:  position(ck.c, field) + field + " names it",
			Fix:  "put the file there, or correct its name: it is never packed into a bundle",
		})
	} else {
		ck.warn("%s%s is not on this machine: it must be beside the Cluster file at the install", position(ck.c, field), name)
	}
}

func (ck *checker) addons() error {
	for i, addon := range ck.c.Spec.Addons {
		field := fmt.Sprintf("addons[%d].sources", i)
		if addon.Sources.Chart.Name != "" {
			ck.chart(addon, field+".chart")
		}
		for _, name := range addon.Sources.YAML.Path {
			if err := ck.yaml(addon, name); err != nil {
				return err
			}
		}
		ck.materials(fmt.Sprintf("addons[%d].preInstall", i), addon.PreInstall)
		ck.materials(fmt.Sprintf("addons[%d].postInstall", i), addon.PostInstall)
	}
	return nil
}

func (ck *checker) chart(addon manifest.Addon, field string) {
	chart := addon.Sources.Chart
	if isURL(chart.ValuesFile) {
		if _, ok := ck.YAML(ck.c, addon, chart.ValuesFile); !ok {
			ck.lacks("the values "+withoutSecrets(chart.ValuesFile), "needed for addon %s", addon.Name)
		}
	} else if chart.ValuesFile != "" && existing(ck.c.Resolve(chart.ValuesFile)) == "" {
		ck.absentHere(field+".valuesFile", chart.ValuesFile)
	}
	source, ok := ck.Chart(ck.c, addon)
	switch {
	case !ok:
		ck.lacks(strings.TrimSpace("chart "+withoutSecrets(chart.Name)+" "+chart.Version), "needed for addon %s", addon.Name)
	case ck.unsigned(source):
		ck.refuseUnsigned(source, packAddon)
	case source.InBundle():
		ck.named(source.File.Images, "addon "+addon.Name)
	default:
		ck.warn("addon %s: the bundle lacks its chart, so %s is used, and must be there at the install; its images are not checked", addon.Name, source)
	}
}

func (ck *checker) yaml(addon manifest.Addon, name string) error {
	source, ok := ck.YAML(ck.c, addon, name)
	if !ok {
		ck.lacks("YAML "+withoutSecrets(name), "needed for addon %s", addon.Name)
		return nil
	}
	if ck.unsigned(source) {
		ck.refuseUnsigned(source, packAddon)
		return nil
	}
	if !source.InBundle() && !ck.onSite() {
		ck.warn("addon %s: the bundle lacks %s, so the local copy is used, and must be there at the install", addon.Name, name)
	}
	if source.InBundle() && source.LocalPath != "" && ck.options.Open != nil {
		packed, err := source.ReadYAML(ck.options.Open)
		if err != nil {
			return err
		}
		if local, err := ReadLocalYAML(source.LocalPath); err == nil && !bytes.Equal(local, packed) {
			ck.warn("addon %s: %s differs from the bundle's copy, which is the one applied", addon.Name, source.LocalPath)
		}
	}
	images, err := ck.imagesOf(source, addon.Sources.YAML.Values)
	ck.named(images, "addon "+addon.Name)
	return err
}

// imagesOf returns the images that YAML runs or, if it cannot be read yet, those that the builder saw in it.
func (ck *checker) imagesOf(source Source, values map[string]any) ([]string, error) {
	if source.InBundle() && ck.options.Open == nil {
		return slices.Clone(source.File.Images), nil
	}
	data, err := source.ReadYAML(ck.options.Open)
	if err != nil {
		return nil, err
	}
	if data, err = RenderValues(source.String(), data, values); err != nil {
		return nil, fault.Invalid.Wrap(err)
	}
	objects, err := kubeyaml.Parse(data)
	if err != nil {
		return nil, fault.Invalid.Errorf("%s: %w", source, err)
	}
	images := objects.Images()
	for i, name := range images {
		images[i] = cmp.Or(source.File.Aliases[name], name)
	}
	return slices.DeleteFunc(images, func(name string) bool { return slices.Contains(source.File.Ignored, name) }), nil
}

// named checks images that are asked for by name.
func (ck *checker) named(images []string, why string) {
	for _, name := range images {
		image, ok := ck.Named(name)
		if !ok {
			if !inPrivateRegistry(ck.c, name) {
				ck.lacks("image "+name, "needed for %s", why)
			}
			continue
		}
		// In a mixed cluster an addon may well be meant for one kind of node.
		arches := ck.options.NodeArches
		if arches == nil {
			arches = ck.arches(nodes)
		}
		if !slices.ContainsFunc(arches, func(arch string) bool { return runsOn(image, arch) }) {
			ck.platforms(image, arches, why)
		} else if i := slices.IndexFunc(arches, func(arch string) bool { return !runsOn(image, arch) }); i >= 0 {
			ck.warn("%s: image %s does not run on the %s nodes", why, name, arches[i])
		}
	}
}

// inPrivateRegistry reports whether an image's name is one in the site's own registry, which the bundle need not hold.
func inPrivateRegistry(c *manifest.Cluster, image string) bool {
	host, _, _ := strings.Cut(c.Spec.Registry.PrivateRegistry, "/")
	return host != "" && strings.HasPrefix(image, host+"/")
}
