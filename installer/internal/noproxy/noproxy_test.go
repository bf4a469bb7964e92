package noproxy

import (
	"net/netip"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/facts"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/registry"
)

func TestExtend(t *testing.T) {
	cluster := &manifest.Cluster{}
	cluster.Spec.ControlPlaneEndpoint.Domain, cluster.Spec.Network.KubeServiceCIDR, cluster.Spec.Registry.PrivateRegistry = "api.test", "10.96.0.0/12", "images.test:5000/path"
	destination, err := registry.DestinationFor(cluster, "")
	if err != nil {
		t.Fatal(err)
	}
	s := &site.Site{Spec: &cluster.Spec, Registry: site.Registry{Kind: site.Existing, Destination: destination}}
	h := &site.Host{IPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Facts: &facts.Facts{NoProxy: map[string]string{"docker.service": ".corp, localhost"}}}
	var proxied, direct converge.Set
	Extend(&proxied, s, h, "docker.service")
	Extend(&direct, s, h, "kubelet.service")
	const want = "NO_PROXY=.corp,localhost,127.0.0.1,api.test,images.test,192.0.2.1,10.96.0.0/12\n"
	if got := string(proxied.Files[0].Content); !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if len(direct.Files) > 0 || len(direct.Absent) != len(proxied.Files) {
		t.Errorf("without a proxy: %+v", direct)
	}
}
