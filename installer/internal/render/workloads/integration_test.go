//go:build integration

package workloads

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/testutil/apitest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
	"kkbundle.dev/kkbundle/internal/testutil/samples"
	"kkbundle.dev/kkbundle/internal/testutil/testenv"
)

const (
	// extras turns on all that kkbundle has objects of its own for.
	extras = `kubernetes: {nodelocaldns: true, nodeFeatureDiscovery: {enabled: true}}
kubesphere: {enabled: true, version: v3.4.1}
`
	webAddon = "addons: [{name: web, namespace: shop, sources: {yaml: {path: [web.yaml], values: {tag: '1'}}}}]\n"
)

type apiServer struct{ apitest.Server }

func (s apiServer) apply(t *testing.T, in Input) {
	t.Helper()
	all, _ := plan(t, in)
	for _, w := range all {
		s.Must(t, w.YAML, "apply", fmt.Sprint("--server-side=", w.Definitions), fmt.Sprint("--force-conflicts=", w.Definitions), "-f", "-")
		if w.Definitions && len(w.Wait) > 0 {
			last := w.Wait[len(w.Wait)-1]
			apitest.Eventually(t, func() error { return last.Ready(s.Must(t, nil, "get", "--raw", last.Path())) })
		}
	}
}

func TestRealAPIServersAcceptEverything(t *testing.T) {
	programs := catalogtest.Binaries(t, "kube-apiserver")
	// The oldest and the newest have the most to disagree about.
	for _, binary := range slices.Compact([]string{programs[0], programs[len(programs)-1]}) {
		t.Run(filepath.Base(filepath.Dir(filepath.Dir(binary))), func(t *testing.T) {
			s := apiServer{apitest.StartServer(t, binary)}
			t.Run("own", s.acceptsOwnObjects)
			t.Run("makers", s.acceptsMakersYAML)
			t.Run("dns", s.servesDNS)
		})
	}
}

func (s apiServer) acceptsOwnObjects(t *testing.T) {
	c := catalogtest.Cluster(t, extras+webAddon+"network: {plugin: flannel, multusCNI: {enabled: true}}\ncontrolPlaneEndpoint: {internalLoadbalancer: kube-vip, address: 192.0.2.9}")
	catalogtest.WriteBeside(t, c, "web.yaml", webYAML)
	in := input(t, s.Version, c, testenv.Data("files/flannel.yaml"), "nginx:1", "haproxy:2.6")
	s.apply(t, in)
	s.Must(t, nil, "get", "--namespace=shop", "deployment/web", "site/a")

	haproxy, haproxyErr := HAProxy(in)
	vip, vipErr := KubeVIP(in, VIPNode{c.Host("cp1"), "eth0", true})
	secret, secretErr := EtcdClientSecret([]byte("ca"), []byte("certificate"), []byte("key"))
	if haproxyErr != nil || vipErr != nil || secretErr != nil {
		t.Fatal(haproxyErr, vipErr, secretErr)
	}
	s.Must(t, slices.Concat(haproxy[1].Content, []byte("---\n"), vip.Content, []byte("---\n"), secret), "apply", "-f", "-")

	if other, err := DefaultStorageClass(s.Must(t, nil, "get", "--raw", StorageClassesPath)); other != "" || err != nil {
		t.Errorf("our own class counts as another: %q, %v", other, err)
	}
	multus := Object{daemonSet, systemNamespace, "kube-multus-ds"}
	if multus.Ready(s.Must(t, nil, "get", "--raw", multus.Path())) == nil {
		t.Error("a DaemonSet is ready with no controller")
	}
}

func (s apiServer) acceptsMakersYAML(t *testing.T) {
	calico := "network: {plugin: calico, " + dualStack + ", calico: {vxlanMode: Always, vethMTU: 1400, typha: {enabled: true}, controller: {nodeSelector: {infra: 'yes'}}}}"
	cases := [][3]string{
		{"calico-v3.26.1.yaml", "m.test/kubesphereio/node:v3.26.1", "network: {plugin: calico}"},
		{"kube-flannel-v0.28.9.yml", "ghcr.io/flannel-io/flannel:v0.28.9", "controlPlaneEndpoint: {internalLoadbalancer: haproxy}\nnetwork: {plugin: flannel, " + dualStack + "}"},
		{"calico-v3.26.1.yaml", "calico/node:v3.26.1", calico},
	}
	if !(image{tag: s.Version}).olderThan("v1.32") {
		cases = append(cases, [3]string{"calico-v3.31.7.yaml", "quay.io/calico/node:v3.31.7", calico})
	}
	for _, c := range cases {
		s.apply(t, input(t, s.Version, catalogtest.Cluster(t, c[2]), samples.Path(t, "upstream", c[0]), c[1]))
	}
	images := string(s.Must(t, nil, "get", "daemonsets,deployments", "--all-namespaces", "-o", "jsonpath={..image}"))
	catalogtest.Contains(t, images, local+"/calico/typha:", local+"/flannel-io/flannel:")
	if strings.Count(images, local+"/") != len(strings.Fields(images)) {
		t.Errorf("another registry is named: %s", images)
	}
}

// startCoreDNS runs a Corefile on loopback ports, and returns its address and a resolver that asks it.
func (s apiServer) startCoreDNS(t *testing.T, binary, corefile string) (string, *net.Resolver) {
	t.Helper()
	address, port := apitest.FreeAddress(t)
	health, _ := apitest.FreeAddress(t)
	ready, _ := apitest.FreeAddress(t)
	metrics, _ := apitest.FreeAddress(t)
	corefile = strings.NewReplacer(
		"    bind "+kubeadm.NodeLocalDNSAddress+"\n", "", "    errors\n", "    errors\n    bind 127.0.0.1\n", ".:53 {", ".:"+port+" {",
		"health {", "health "+health+" {", kubeadm.NodeLocalDNSAddress+":9254", health, "    ready\n", "    ready "+ready+"\n", ":9153", metrics, ":9253", metrics,
		"pods insecure", "pods insecure\n        kubeconfig "+s.Kubeconfig+" t",
	).Replace(corefile)
	apitest.Start(t, binary, "-dns.port", port, "-conf", apitest.WriteTemp(t, corefile))
	return address, &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
}

func resolves(t *testing.T, r *net.Resolver, name, want string) {
	t.Helper()
	apitest.Eventually(t, func() error {
		if ips, err := r.LookupIP(t.Context(), "ip4", name); fmt.Sprint(ips) != "["+want+"]" {
			return fmt.Errorf("%s is %v: %w", name, ips, err)
		}
		return nil
	})
}

// servesDNS chains the node's cache, a CoreDNS with every setting, and one with no upstream.
func (s apiServer) servesDNS(t *testing.T) {
	for _, binary := range catalogtest.Binaries(t, "coredns") {
		corefile, err := kubeadm.Corefile(catalogtest.Cluster(t, `dns: {dnsEtcHosts: "192.0.2.7 git.site.test far.test"}`), nil)
		if err != nil {
			t.Fatal(err)
		}
		upstream, offline := s.startCoreDNS(t, binary, corefile)
		resolves(t, offline, "kubernetes.default.svc.cluster.local.", "10.233.0.1")

		c := catalogtest.Cluster(t, fmt.Sprintf(`dns:
  dnsEtcHosts: "192.0.2.8 near.test"
  coredns: {rewriteBlock: "rewrite name alias.test near.test", additionalConfigs: "cache 5", externalZones: [{zones: [site.test], nameservers: [%q]}]}
  nodelocaldns: {externalZones: [{zones: [site.test], nameservers: [%[1]q], rewrite: ["name old.site.test git.site.test"]}]}`, upstream))
		if corefile, err = kubeadm.Corefile(c, []string{upstream}); err != nil {
			t.Fatal(err)
		}
		clusterDNS, full := s.startCoreDNS(t, binary, corefile)
		resolves(t, full, "git.site.test.", "192.0.2.7")
		resolves(t, full, "near.test.", "192.0.2.8")

		_, cache := s.startCoreDNS(t, binary, strings.Replace(kubeadm.NodeLocalCorefile(c), "10.233.0.10", clusterDNS, 1))
		resolves(t, cache, "kubernetes.default.svc.cluster.local.", "10.233.0.1")
		resolves(t, cache, "far.test.", "192.0.2.7")
		resolves(t, cache, "git.site.test.", "192.0.2.7")
	}
}

func TestRealHAProxyLeavesAnUnreadyServer(t *testing.T) {
	binary := catalogtest.Binaries(t, "haproxy")[0]
	files, err := HAProxy(input(t, "v1.30.3", catalogtest.Cluster(t, "controlPlaneEndpoint: {internalLoadbalancer: haproxy}"), ""))
	if err != nil {
		t.Fatal(err)
	}
	front, _ := apitest.FreeAddress(t)
	health, _ := apitest.FreeAddress(t)
	addresses := []string{"127.0.0.1:6443", front, "127.0.0.1:8081", health}
	var ready atomic.Int32
	var client *http.Client
	for i := range int32(2) {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" && ready.Load() != i {
				w.WriteHeader(http.StatusInternalServerError)
			}
			fmt.Fprint(w, i)
		}))
		t.Cleanup(server.Close)
		addresses, client = append(addresses, fmt.Sprintf("192.0.2.%d:6443", i+1), server.Listener.Addr().String()), server.Client()
	}
	apitest.Start(t, binary, "-db", "-f", apitest.WriteTemp(t, strings.NewReplacer(addresses...).Replace(string(files[0].Content))))

	get := func(url string) string {
		defer client.CloseIdleConnections()
		response, err := client.Get(url)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}
	for i := range int32(2) {
		ready.Store(i)
		apitest.Eventually(t, func() error {
			for range 4 {
				if got := get("https://" + front); got != fmt.Sprint(i) {
					return fmt.Errorf("server %d alone is ready, and the answer is %s", i, got)
				}
			}
			return nil
		})
	}
	catalogtest.Contains(t, get("http://"+health+"/healthz"), "200 OK")
}
