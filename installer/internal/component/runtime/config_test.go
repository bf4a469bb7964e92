package runtime

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

const pause = "registry.test/pause:3.10"

var containerdCases = map[string]struct {
	old        string
	only2      bool
	has, lacks []string
	inherited  string
}{
	"no file":          {},
	"Docker's package": {old: `disabled_plugins = ["cri"]`, has: []string{"disabled_plugins = []"}},
	"format 1": {
		old: "oom_score = -7\n[plugins.cri]\nsystemd_cgroup = true\nmax_concurrent_downloads = 9\n[plugins.cri.cni]\nbin_dir = '/usr/lib/cni'",
		has: []string{"oom_score = -7", "max_concurrent_downloads = 9", "/opt/cni/bin"}, lacks: []string{"systemd_cgroup = true", "/usr/lib/cni"},
	},
	"KubeKey's inline mirrors": {
		old: `version = 2
[plugins."io.containerd.grpc.v1.cri".registry]
mirrors."docker.io".endpoint = ["https://mirror.test", "https://registry-1.docker.io"]
configs."mirror.test" = {tls = {insecure_skip_verify = true}, auth = {username = "theirs", password = "p"}}`,
		has: []string{"theirs"}, lacks: []string{"https://mirror.test"},
		inherited: "[host.\"https://mirror.test\"]\n  skip_verify = true\n[host.\"https://registry-1.docker.io\"]\n",
	},
	"format 3": {
		old: `version = 3
[plugins."io.containerd.cri.v1.images"]
snapshotter = "native"
registry.config_path = "/etc/own/certs.d:/etc/docker/certs.d"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.kata]
runtime_type = "io.containerd.kata.v2"`,
		only2: true, has: []string{"'native'", "io.containerd.kata.v2", "'/etc/own/certs.d'"},
	},
}

// eachContainerdConfig merges the settings into each file that a containerd of this generation may have.
func eachContainerdConfig(t *testing.T, version string, effective func(*testing.T, []byte) string) {
	s := containerdSettings{
		Version: version, Pause: pause, Socket: "/run/containerd/containerd.sock", DataDir: "/srv/containerd",
		Accesses: map[string]access{"registry.test": {username: "ours", password: `"pa'ss\`}},
	}
	for name, c := range containerdCases {
		if c.only2 && !s.atLeast("2.0.0") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			first, err := s.apply([]byte(c.old))
			if err != nil {
				t.Fatal(err)
			}
			text := effective(t, first.Text)
			catalogtest.Contains(t, text, append(c.has, pause, "SystemdCgroup = true", "/srv/containerd", "ours", first.HostsDir)...)
			catalogtest.Lacks(t, text, c.lacks...)
			if got := renderEndpoints(first.Inherited["docker.io"]); got != c.inherited {
				t.Errorf("inherited:\n%s", got)
			}
			commented := []byte(string(first.Text) + "# a comment\n")
			if second, err := s.apply(commented); err != nil || !bytes.Equal(second.Text, commented) {
				t.Errorf("a second pass changes %s: %v", second.Why, err)
			}
		})
	}
}

func TestContainerdConfig(t *testing.T) {
	for _, version := range []string{"1.7.27", "2.1.5"} {
		eachContainerdConfig(t, version, func(_ *testing.T, text []byte) string { return string(text) })
	}
}

func TestContainerdSyncsLayersWhereItCan(t *testing.T) {
	setting := regexp.MustCompile(`\w*sync_fs = \w+`)
	for _, c := range []struct{ version, old, want string }{
		{"1.6.20~ds1", "", ""},
		{"1.7.13", "", ""},
		{"1.7.14", "", "image_pull_with_sync_fs = true"},
		{"1.7.24~ds1", "", "image_pull_with_sync_fs = true"},
		{"2.1.5", "", "sync_fs = true"},
		{"2.1.5", "version = 3\nplugins.'" + diffPlugin + "'.sync_fs = false", "sync_fs = false"},
	} {
		config, err := containerdSettings{Version: c.version}.apply([]byte(c.old))
		if got := strings.Join(setting.FindAllString(string(config.Text), -1), ", "); err != nil || got != c.want {
			t.Errorf("%s: got %q, want %q; error %v", c.version, got, c.want, err)
		}
	}
}

func TestRealContainerdReadsTheConfig(t *testing.T) {
	programs := catalogtest.Binaries(t, "containerd")
	// The lab keeps Debian's beside those that it builds.
	debian, _ := filepath.Glob(filepath.Join(programs[0], "../../../debs/usr/bin/containerd"))
	for _, binary := range append(programs, debian...) {
		out, err := exec.CommandContext(t.Context(), binary, "--version").Output()
		if err != nil {
			t.Fatal(err)
		}
		version := strings.TrimPrefix(strings.Fields(string(out))[2], "v")
		t.Run(version, func(t *testing.T) {
			eachContainerdConfig(t, version, func(t *testing.T, text []byte) string {
				path := filepath.Join(t.TempDir(), "config.toml")
				if err := os.WriteFile(path, text, 0o600); err != nil {
					t.Fatal(err)
				}
				dump, err := exec.CommandContext(t.Context(), binary, "--config", path, "config", "dump").CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, dump)
				}
				catalogtest.Lacks(t, string(dump), "Ignoring unknown key")
				return string(dump)
			})
		})
	}
}

func TestHostsFileKeepsTheirEntries(t *testing.T) {
	const theirs = `server = "https://registry-1.docker.io"
[host."https://ours.test"]
  ca = "/stale.crt"
[host."https://ours.test".header]
  stale = "yes"
[host."https://theirs.test"]
  capabilities = ["pull"]`
	ours := []endpoint{{URL: "https://ours.test", CA: "/ca.crt"}, {URL: "http://gone.test"}}
	merged := mergeHosts(mergeHosts(theirs, ours), ours[:1])
	want := "server = \"https://registry-1.docker.io\"\n" + hostsBegin + "[host.\"https://ours.test\"]\n  ca = \"/ca.crt\"\n" + hostsEnd +
		"[host.\"https://theirs.test\"]\n  capabilities = [\"pull\"]\n"
	if err := toml.Unmarshal([]byte(merged), new(map[string]any)); err != nil || merged != want || mergeHosts(merged, ours[:1]) != want {
		t.Errorf("%v:\n%s", err, merged)
	}
}

func TestDockerConfig(t *testing.T) {
	s := dockerSettings{Mirrors: []string{"https://ours.test"}, Insecure: []string{"plain.test"}, DataDir: "/srv/docker"}
	first, _, err := s.apply([]byte(`{"exec-opts": ["native.cgroupdriver=cgroupfs", "other=1"], "registry-mirrors": ["https://theirs.test"],
		"log-driver": "journald", "default-ulimits": {"memlock": {"Hard": 9223372036854775807}}}`))
	if err != nil || !json.Valid(first) {
		t.Fatal(err)
	}
	catalogtest.Contains(t, string(first), "cgroupdriver=systemd", "other=1", "ours.test", "theirs.test", "plain.test", "/srv/docker", "journald", "9223372036854775807")
	catalogtest.Lacks(t, string(first), "cgroupfs", "max-size")
	spaced := []byte(string(first) + "\n")
	if second, why, err := s.apply(spaced); err != nil || !bytes.Equal(second, spaced) {
		t.Errorf("a second pass changes %s: %v", why, err)
	}
	fresh, _, _ := s.apply(nil)
	catalogtest.Contains(t, string(fresh), "max-size")
	_, _, err = s.apply([]byte(`{"debug": true,}`))
	catalogtest.Contains(t, fmt.Sprint(err), "invalid character")
}
