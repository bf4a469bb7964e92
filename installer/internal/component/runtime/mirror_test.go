package runtime

import (
	"context"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

const (
	hostsDir       = "/etc/containerd/certs.d"
	embeddedMirror = "[host.\"https://registry.kkbundle.internal:5443\"]\n  capabilities = [\"pull\", \"resolve\"]\n"
)

// configure writes w1's files, and returns a reader of each hosts.toml.
func configure(c *clustertest.Cluster) func(name string) string {
	c.Apply(cluster.Converge(func(ctx context.Context, h *cluster.Host) (set converge.Set, err error) {
		err = runtime{c.Cluster}.configureContainerd(ctx, h, &set, "1.7.27")
		return set, err
	}), "w1")
	return func(name string) string { return c.On("w1").Read(hostsFile(hostsDir, name)) }
}

func TestDefaultMirror(t *testing.T) {
	clustertest.Run(t, "the embedded registry comes first, also in the directories that hide the default", func(t *testing.T) {
		c := clustertest.New(t, "registry: {insecureRegistries: [plain.test], registryMirrors: [hub.test]}")
		c.Host("w1").Facts.State.Dirs[hostsDir+"/left.test"] = state.Dir{}
		hosts := configure(c)
		for _, name := range []string{anyRegistry, "plain.test", "docker.io", "left.test"} {
			catalogtest.Contains(t, hosts(name), hostsBegin+embeddedMirror, "client.cert")
		}
		catalogtest.Contains(t, hosts("plain.test"), "http://plain.test")
		catalogtest.Contains(t, hosts("docker.io"), "https://hub.test")
	})
	clustertest.Run(t, "the site's default is left alone", func(t *testing.T) {
		const theirs = "[host.\"https://theirs.test\"]\n"
		c := clustertest.New(t, "")
		c.On("w1").Write(hostsFile(hostsDir, anyRegistry), theirs)
		if got := configure(c)(anyRegistry); got != theirs {
			t.Errorf("got:\n%s", got)
		}
	})
	clustertest.Run(t, "a registry that cannot tell sources apart is no default", func(t *testing.T) {
		c := clustertest.New(t, "registry: {privateRegistry: site.test/k8s, insecureRegistries: [plain.test]}")
		c.Registry.Kind = cluster.Existing
		hosts := configure(c)
		catalogtest.Contains(t, hosts("registry.k8s.io"), "https://site.test/v2/k8s")
		catalogtest.Lacks(t, hosts(anyRegistry)+hosts("plain.test"), "site.test")
	})
}

func TestWhyUnmirrored(t *testing.T) {
	const ours = hostsBegin + embeddedMirror + hostsEnd
	for _, c := range []struct {
		kind            cluster.RegistryKind
		runtime         *cri.Runtime
		version, source string
		hosts           map[string]string
		want            string
	}{
		{cluster.Embedded, cri.Containerd, "1.6.17", "a.test:5000", map[string]string{anyRegistry: ours}, ""},
		{cluster.Embedded, cri.Containerd, "1.6.20~ds1", "a.test", map[string]string{anyRegistry: ours}, ""},
		{cluster.Embedded, cri.Containerd, "1.6.16", "a.test", map[string]string{anyRegistry: ours}, "came with 1.6.17"},
		{cluster.Embedded, cri.Containerd, "1.5.0", "a.test", map[string]string{"a.test": ours}, ""},
		{cluster.Embedded, cri.Containerd, "2.1.5", "a.test", nil, "'kkbundle install' once"},
		{cluster.Embedded, cri.Containerd, "2.1.5", "a.test", map[string]string{anyRegistry: "# theirs"}, "_default is the site's own"},
		{cluster.Embedded, cri.Containerd, "2.1.5", "a.test:5000", map[string]string{"a.test_5000_": "", "a.test:5000": ours}, "a.test_5000_ is the site's own"},
		{cluster.Harbor, cri.Containerd, "2.1.5", "a.test", nil, "mirrors only those"},
		{cluster.Embedded, cri.Docker, "", "docker.io", nil, ""},
		{cluster.Embedded, cri.Docker, "", "a.test", nil, "only Docker Hub"},
		{cluster.Harbor, cri.Docker, "", "docker.io", nil, "Docker cannot"},
	} {
		r := runtime{new(cluster.Cluster)}
		r.Registry.Kind = c.kind
		r.Registry.Destination.Registry = "registry.kkbundle.internal:5443"
		r.State.Decisions.Runtime = c.runtime.Name
		if got := r.whyUnmirrored(mirrors{c.version, hostsDir, c.hosts}, c.source); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s %s, %s, %v: got %q, want %q", c.runtime.Name, c.version, c.source, c.hosts, got, c.want)
		}
	}
}
