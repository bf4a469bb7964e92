package runtime

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/internal/remote"
)

const (
	// anyRegistry is the directory that containerd reads for a registry that has none of its own, not even an empty one.
	// https://github.com/containerd/containerd/blob/v1.7.0/remotes/docker/config/config_unix.go
	anyRegistry = "_default"
	// firstWithAnyRegistry: https://github.com/containerd/containerd/blob/v1.6.17/remotes/docker/config/config_unix.go
	firstWithAnyRegistry = "1.6.17"
)

// mirrorAll makes the embedded registry the first place to look for any image, so that one which is pushed later needs no change
// on the nodes. It adds to the endpoints of the default, of these names, and of every other directory of kkbundle's, each of which hides the default.
//
// No other registry may be given that place. Only the embedded one heeds the ns query, in which containerd names the registry that
// it means. Another would answer with any registry's image of the same path, and would be sent the pull secrets of them all.
// https://github.com/containerd/containerd/blob/v1.5.0/remotes/docker/resolver.go#L483
func (r runtime) mirrorAll(ctx context.Context, h *cluster.Host, hostsDir string, names []string, own access, all map[string][]endpoint) error {
	for made := range h.Facts.State.Dirs {
		if path.Dir(made) == hostsDir {
			names = append(names, path.Base(made))
		}
	}
	for file := range h.Facts.State.Files {
		if dir := path.Dir(file); file == hostsFile(hostsDir, path.Base(dir)) {
			names = append(names, path.Base(dir))
		}
	}
	isSites, err := hasSitesDefault(ctx, h, hostsDir)
	if !isSites {
		names = append(names, anyRegistry)
	}
	mirror := own.endpoint("https://" + own.host)
	mirror.PullOnly = true
	for _, name := range slices.Concat(names, r.sourceRegistries()) {
		if name != own.host {
			all[name] = slices.Insert(all[name], 0, mirror)
		}
	}
	return err
}

func hostsFile(hostsDir, name string) string { return hostsDir + "/" + name + "/hosts.toml" }

// hasSitesDefault reports whether the default is the site's own. It may be certificates alone, which a hosts.toml would turn off.
func hasSitesDefault(ctx context.Context, h *cluster.Host, hostsDir string) (bool, error) {
	file := hostsFile(hostsDir, anyRegistry)
	have, err := converge.Read(ctx, h.Conn, file)
	if text, has := have[file]; has || err != nil {
		return !strings.Contains(string(text), hostsBegin), err
	}
	lacking, err := converge.Lacking(ctx, h.Conn, path.Dir(file))
	return len(lacking) == 0, err
}

// NoteImageNames adds a note to the plan for each of the bundle's images that pods cannot pull under its original name,
// with the name that they can use. It goes by what the connected nodes have, and changes nothing.
func NoteImageNames(ctx context.Context, c *cluster.Cluster) {
	r := runtime{c}
	sources := r.sourceRegistries()
	nodes := cluster.Joined(c.Nodes())
	obstacles := make([]map[string]string, len(nodes))
	var group errgroup.Group
	for i, h := range nodes {
		group.Go(func() error {
			obstacles[i] = map[string]string{}
			mirrors, err := r.readMirrors(ctx, h, sources)
			for _, source := range sources {
				if err != nil {
					obstacles[i][source] = "its mirrors cannot be read: " + err.Error()
				} else {
					obstacles[i][source] = r.whyUnmirrored(mirrors, source)
				}
			}
			return nil
		})
	}
	_ = group.Wait()
	for _, image := range c.Bundle.Index().Images {
		source, _ := imageref.Parse(image.Reference)
		target, err := c.Registry.Destination.Target(image.Reference)
		// The cluster's own pods have the right names, and no pod names a signature.
		isApplications := image.Role == "" && image.Subject == ""
		if !isApplications || err != nil || !slices.Contains(sources, source.Registry) {
			continue
		}
		// Only the embedded registry knows an image by the path that it had.
		keepsPath := c.File.KeepsOriginalPaths() && source.Namespace() != ""
		if c.Registry.Kind != cluster.Embedded && !keepsPath {
			c.Notef("pods must name %s as %s: the registry has it under another path", image.Reference, target)
		} else if i := slices.IndexFunc(obstacles, func(why map[string]string) bool { return why[source.Registry] != "" }); i >= 0 {
			c.Notef("pods must name %s as %s: on %s, %s", image.Reference, target, nodes[i].Name, obstacles[i][source.Registry])
		}
	}
}

// mirrors is what a node's containerd has for some registries.
type mirrors struct {
	version, hostsDir string
	// hosts has the hosts.toml, which may be missing, of each directory that exists.
	hosts map[string]string
}

// hostDirs returns the directories that containerd tries for a registry, in order. The first that exists is the only one read.
func hostDirs(name string) []string {
	if i := strings.LastIndex(name, ":"); i > 0 {
		return []string{name[:i] + "_" + name[i+1:] + "_", name, anyRegistry}
	}
	return []string{name, anyRegistry}
}

func (r runtime) readMirrors(ctx context.Context, h *cluster.Host, sources []string) (m mirrors, _ error) {
	if r.State.Decisions.CRI() != cri.Containerd {
		return m, nil
	}
	out, err := h.Conn.Run(ctx, remote.Command{Args: []string{cmp.Or(h.Facts.Binaries["containerd"], binaryDir+"/containerd"), "--version"}})
	have, readErr := converge.Read(ctx, h.Conn, cri.Containerd.Config)
	var config map[string]any
	if err = cmp.Or(err, readErr, toml.Unmarshal(have[cri.Containerd.Config], &config)); err != nil {
		return m, err
	}
	m.version = ContainerdVersion(out.Text())
	configPath := func(plugin string) string {
		return newTree(config).at("plugins", plugin, "registry").text("config_path")
	}
	if m.hostsDir, _, _ = strings.Cut(cmp.Or(configPath(criImagesPlugin), configPath(criPlugin)), ":"); m.hostsDir == "" {
		return m, nil
	}
	files := map[string]string{}
	for _, source := range sources {
		for _, name := range hostDirs(source) {
			files[m.hostsDir+"/"+name] = hostsFile(m.hostsDir, name)
		}
	}
	lacking, err := converge.Lacking(ctx, h.Conn, slices.Collect(maps.Keys(files))...)
	have, readErr = converge.Read(ctx, h.Conn, slices.Collect(maps.Values(files))...)
	m.hosts = map[string]string{}
	for dir, file := range files {
		if text, has := have[file]; has || !slices.Contains(lacking, dir) {
			m.hosts[path.Base(dir)] = string(text)
		}
	}
	return m, cmp.Or(err, readErr)
}

// whyUnmirrored says why a node does not ask the cluster's registry for another registry's images, or returns "".
func (r runtime) whyUnmirrored(m mirrors, source string) string {
	isEmbedded := r.Registry.Kind == cluster.Embedded
	if r.State.Decisions.CRI().MirrorsOnlyDockerHub {
		switch {
		case !isEmbedded:
			return "Docker cannot use this registry as a mirror"
		case source != imageref.DockerHub:
			return "Docker mirrors only Docker Hub"
		}
		return ""
	}
	release := m.version[:strings.IndexAny(m.version+"~", "~+-")] // A distribution adds its own suffix.
	knowsDefault := kubeversion.CompareComponents(release, firstWithAnyRegistry) >= 0
	dirs := slices.DeleteFunc(hostDirs(source), func(name string) bool {
		_, exists := m.hosts[name]
		isUnknown := name == anyRegistry && !knowsDefault
		return !exists || isUnknown
	})
	if len(dirs) > 0 {
		text := m.hosts[dirs[0]]
		if url := "://" + r.Registry.Address(); strings.Contains(text, url+`"`) || strings.Contains(text, url+"/") {
			return ""
		}
		if !strings.Contains(text, hostsBegin) {
			return fmt.Sprintf("%s/%s is the site's own, and does not list this registry", m.hostsDir, dirs[0])
		}
	}
	switch {
	case !isEmbedded:
		return "this registry mirrors only those that the installed bundles' images came from"
	case m.hostsDir != "" && len(dirs) == 0 && !knowsDefault:
		return fmt.Sprintf("containerd %s has no default mirror, which came with %s", m.version, firstWithAnyRegistry)
	}
	return "containerd has no mirror for " + source + " until you run 'kkbundle install' once"
}
