package runtime

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/kubeversion"
)

// containerdSettings is what Kubernetes needs of containerd's config.toml.
type containerdSettings struct {
	// Version is containerd's.
	Version  string
	Pause    string
	Socket   string
	DataDir  string
	Nvidia   bool
	Accesses map[string]access
	Was      added
}

// containerdResult is a config.toml with those settings.
type containerdResult struct {
	Text []byte
	Why  string
	// HostsDir holds the registries' hosts.toml files.
	HostsDir string
	// DataDir is where containerd keeps its images and containers.
	DataDir string
	// Inherited are the registry settings that the old file had inline, which
	// containerd does not allow beside HostsDir. https://github.com/containerd/containerd/blob/v1.7.0/pkg/cri/config/config.go#L468
	Inherited map[string][]endpoint
}

const (
	criPlugin        = "io.containerd.grpc.v1.cri"
	criImagesPlugin  = "io.containerd.cri.v1.images"
	criRuntimePlugin = "io.containerd.cri.v1.runtime"
	diffPlugin       = "io.containerd.service.v1.diff-service"
)

// shortPluginNames maps the names of format 1 to those of format 2.
var shortPluginNames = map[string]string{
	"cri": criPlugin, "linux": "io.containerd.runtime.v1.linux", "cgroups": "io.containerd.monitor.v1.cgroups",
	"opt": "io.containerd.internal.v1.opt", "restart": "io.containerd.internal.v1.restart", "scheduler": "io.containerd.gc.v1.scheduler",
	"diff-service": diffPlugin, "aufs": "io.containerd.snapshotter.v1.aufs",
	"btrfs": "io.containerd.snapshotter.v1.btrfs", "zfs": "io.containerd.snapshotter.v1.zfs", "devmapper": "io.containerd.snapshotter.v1.devmapper",
}

// apply sets the settings in a file and keeps all its others. A file that has them already comes back byte for byte.
func (s containerdSettings) apply(old []byte) (containerdResult, error) {
	var parsed map[string]any
	if err := toml.Unmarshal(old, &parsed); err != nil {
		return containerdResult{}, err
	}
	root := newTree(parsed)
	format := s.settleFormat(root)
	root.setList("disabled_plugins", slices.DeleteFunc(root.list("disabled_plugins"), func(name string) bool {
		return name == criPlugin || name == criImagesPlugin || name == criRuntimePlugin
	}))
	if s.DataDir != "" {
		root.set("root", s.DataDir)
	}
	if s.Socket != "/run/containerd/containerd.sock" && s.Socket != "/var/run/containerd/containerd.sock" {
		root.at("grpc").set("address", s.Socket)
	}

	var images, running tree
	if format >= 3 {
		images = root.at("plugins", criImagesPlugin)
		running = root.at("plugins", criRuntimePlugin)
		images.at("pinned_images").set("sandbox", s.Pause)
	} else {
		images = root.at("plugins", criPlugin)
		running = images
		images.set("sandbox_image", s.Pause)
	}
	s.setRuntimes(running)
	s.syncLayers(root, images)

	registries := images.at("registry")
	result := containerdResult{Text: old, Inherited: takeInline(registries), DataDir: cmp.Or(root.text("root"), cri.Containerd.DefaultDataDir)}
	// containerd 2.2's own default lists two directories, a form that its pulls then ignore: https://github.com/containerd/containerd/issues/12808
	first, _, _ := strings.Cut(registries.text("config_path"), ":")
	result.HostsDir = cmp.Or(first, "/etc/containerd/certs.d")
	registries.set("config_path", result.HostsDir)
	for _, name := range slices.Sorted(maps.Keys(s.Accesses)) {
		if a := s.Accesses[name]; a.username != "" {
			auth := registries.at("configs", authHost(name), "auth")
			auth.set("username", a.username)
			auth.set("password", a.password)
		}
	}
	for _, name := range s.Was.Credentials {
		if config, has := registries.tables("configs")[authHost(name)]; has && s.Accesses[name].username == "" {
			config.remove("auth")
		}
	}
	if len(*root.changes) == 0 {
		return result, nil
	}
	var err error
	result.Text, err = toml.Marshal(root.node)
	result.Why = root.why(old)
	return result, err
}

func (s containerdSettings) atLeast(version string) bool {
	return kubeversion.CompareComponents(s.Version, version) >= 0
}

// syncLayers has containerd write a layer to disk before it records it as unpacked. A power cut would otherwise leave
// the layer with empty files, which no later pull mends. https://github.com/containerd/containerd/issues/5854
func (s containerdSettings) syncLayers(root, images tree) {
	switch {
	case s.atLeast("2.0.0"): // The older setting would turn its transfer service off. https://github.com/containerd/containerd/pull/10284
		root.at("plugins", diffPlugin).setDefault("sync_fs", true)
	case s.atLeast("1.7.14"): // https://github.com/containerd/containerd/pull/9401
		images.setDefault("image_pull_with_sync_fs", true)
	}
}

// authHost returns the host at which containerd logs in to a registry.
func authHost(name string) string {
	if name == "docker.io" {
		return "registry-1.docker.io"
	}
	return name
}

// settleFormat returns the file's format, after giving a new file its containerd's own and moving format 1 to 2.
func (s containerdSettings) settleFormat(root tree) int64 {
	format, _ := root.node["version"].(int64)
	if format >= 2 {
		return format
	}
	format = 2
	if _, configured := root.node["plugins"]; s.atLeast("2.0.0") && !configured { // https://github.com/containerd/containerd/blob/v2.0.0/docs/cri/config.md
		format = 3
	}
	root.set("version", format)
	for name, plugin := range root.tables("plugins") {
		if long, ok := shortPluginNames[name]; ok {
			root.at("plugins").node[long] = plugin.node
			delete(root.at("plugins").node, name)
		}
	}
	disabled := root.list("disabled_plugins")
	for i, name := range disabled {
		disabled[i] = cmp.Or(shortPluginNames[name], name)
	}
	root.setList("disabled_plugins", disabled)
	return format
}

func (s containerdSettings) setRuntimes(running tree) {
	// The setting of the first runtime interface, which the second refuses.
	if running.node["systemd_cgroup"] == true {
		running.remove("systemd_cgroup")
	}
	names := []string{"runc"}
	if s.Nvidia {
		names = append(names, "nvidia")
		running.at("containerd", "runtimes", "nvidia", "options").set("BinaryName", nvidiaRuntime)
	} else if s.Was.Nvidia && running.at("containerd").text("default_runtime_name") != "nvidia" {
		running.at("containerd", "runtimes").remove("nvidia")
	}
	for _, name := range append(names, cmp.Or(running.at("containerd").text("default_runtime_name"), "runc")) {
		handler := running.at("containerd", "runtimes", name)
		if handler.text("runtime_type") == "" {
			handler.set("runtime_type", "io.containerd.runc.v2")
		}
		if strings.HasPrefix(handler.text("runtime_type"), "io.containerd.runc.") {
			handler.at("options").set("SystemdCgroup", true)
		}
	}
	// Debian's package looks in /usr/lib/cni, where no network plugin installs itself.
	if cni, has := running.node["cni"].(map[string]any); has && cni["bin_dir"] != nil && cni["bin_dir"] != "" {
		running.at("cni").set("bin_dir", "/opt/cni/bin")
	}
}

// takeInline removes the inline mirrors and TLS settings, and returns them as endpoints by registry.
func takeInline(registries tree) map[string][]endpoint {
	secured := map[string]endpoint{}
	inherited := map[string][]endpoint{}
	for name, config := range registries.tables("configs") {
		if _, has := config.node["tls"]; has {
			tls := config.at("tls")
			secured[name] = endpoint{
				URL: "https://" + name, CA: tls.text("ca_file"), Cert: tls.text("cert_file"), Key: tls.text("key_file"),
				SkipVerify: tls.node["insecure_skip_verify"] == true,
			}
			config.remove("tls")
		}
	}
	for name, mirror := range registries.tables("mirrors") {
		if name == "*" {
			name = anyRegistry
		}
		for _, url := range mirror.list("endpoint") {
			e := secured[hostOf(url)]
			e.URL = withScheme(url)
			inherited[name] = append(inherited[name], e)
		}
	}
	for name, e := range secured {
		if !slices.ContainsFunc(inherited[name], func(other endpoint) bool { return other.URL == e.URL }) {
			inherited[name] = append(inherited[name], e)
		}
	}
	if len(registries.tables("mirrors")) > 0 {
		registries.remove("mirrors")
	}
	return inherited
}
