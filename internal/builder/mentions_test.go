package builder

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog"
)

// withCharts returns a site whose Cluster has these settings, and whose registry has these images of registry.test/shop.
func withCharts(t *testing.T, cluster string, images ...string) *site {
	s := newSite(t, withHelm)
	s.publishHelm()
	s.setCluster("network: {plugin: bridge}\n" + cluster)
	s.publishAdditions()
	for _, image := range images {
		s.Image("registry.test/shop/"+image, []byte(image), "amd64")
	}
	return s
}

func (s *site) writeChart(name, values, template string) {
	s.write(name+"/Chart.yaml", "apiVersion: v2\nname: "+name+"\nversion: 1.0.0\n")
	s.write(name+"/values.yaml", values)
	s.write(name+"/templates/all.yaml", template)
}

func wantShopImages(t *testing.T, bundle *artifact.Bundle, want string) {
	t.Helper()
	var got []string
	for _, reference := range references(bundle) {
		if name, ok := strings.CutPrefix(reference, "registry.test/shop/"); ok {
			got = append(got, name)
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("it carries %q, want %s", got, want)
	}
}

func (s *site) wantComplete(bundle *artifact.Bundle) {
	s.t.Helper()
	d, _, err := catalog.Decide(s.Cluster, bundle.Index(), nil)
	must(catalog.Check(s.Cluster, must(d, err)(s.t), bundle.Index(), catalog.CheckOptions{Open: bundle.Open}))(s.t)
}

func TestImagesOutsideImageFields(t *testing.T) {
	s := withCharts(t, "addons: [{name: shop, sources: {chart: {path: chart}}}]", "operator:v1", "solver:v1", "helper:v1", "migrate:v1", "listed:v1")
	must(0, os.CopyFS(s.path("chart"), os.DirFS("testdata/hidden-images")))(t)
	s.Lock = s.path("lock.json")

	s.Intercept(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if strings.Contains(r.URL.Path, "/solver/") {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			serve(w, r)
		}
	})
	s.fail("solver:v1 unreachable", "--solver-image", "ignoreImages")
	s.Intercept(nil)

	gaps := strings.Join(must(Build(t.Context(), s.Options))(t).Gaps, "\n")
	contains(t, gaps, "registry.test/shop/driver:v1 (shop: Deployment operator, DRIVER_IMAGE) is not carried")
	if strings.Count(gaps, "is not carried") != 1 {
		t.Errorf("more than the driver was taken for an image: %s", gaps)
	}
	s.Requests()
	bundle := s.build()
	if requests := s.Requests(); len(requests) > 0 {
		t.Errorf("with the lock: %v", requests)
	}
	wantShopImages(t, bundle, "helper:v1 listed:v1 migrate:v1 operator:v1 solver:v1")
	contains(t, notes(bundle, artifact.NoteAdded), "solver:v1: found in shop: Deployment operator, --solver-image", "helper:v1: found in shop: ConfigMap helper, image")

	s.setManifest(withHelm + "\nignoreImages: [registry.test/shop/migrate, '*/sol*']")
	wantShopImages(t, s.build(), "helper:v1 listed:v1 operator:v1")
}

func TestValuesThatNameTheSitesRegistry(t *testing.T) {
	for _, c := range []struct{ naming, values, want string }{
		{"", "registry=site.test", "web:v1"},
		{"namespaceOverride: flat", "registry=site.test, name=flat/web, tag=v2", "web:v2"},
		{"", "registry=site.test/registry.test, name=shop/other", "other:v1"},
		{"", "registry=site.test, name=own-fork/web", ""},
	} {
		s := withCharts(t, "registry: {privateRegistry: site.test, "+c.naming+"}\naddons: [{name: web, sources: {chart: {path: web, values: ["+c.values+"]}}}]", "web:v1", "web:v2", "other:v1")
		s.writeChart("web", "registry: registry.test\nname: shop/web\ntag: v1\n", pod("{{ .Values.registry }}/{{ .Values.name }}:{{ .Values.tag }}"))
		s.Options.Mirrors.Images["site.test"] = s.URL + "/site.test"
		bundle := s.build()
		wantShopImages(t, bundle, c.want)
		if aliases := bundle.Index().FilesOf(artifact.Chart)[0].Aliases; len(aliases) != len(strings.Fields(c.want)) {
			t.Errorf("%s: the aliases are %v", c.values, aliases)
		}
		if asked := s.downloads("/v2/site.test"); len(asked) > 0 {
			t.Errorf("%s: it asked the site for %v", c.values, asked)
		}
	}

	s := withCharts(t, "addons: [{name: own, sources: {yaml: {path: [own.yaml]}}}]", "own:v1")
	s.write("own.yaml", pod("registry.kkbundle.internal:5443/shop/own:v1"))
	s.fail("no source", "list its source under images")
	s.setManifest(withHelm + "\nimages: [registry.test/shop/own:v1]")
	s.wantComplete(s.build())
}

func TestOrdinaryChartsBuild(t *testing.T) {
	s := withCharts(t, `addons:
- {name: crds, sources: {yaml: {path: [crd.yaml]}}}
- {name: web, sources: {chart: {path: web, valuesFile: "https://charts.test/web.yaml"}}}`, "web:chosen")
	s.write("crd.yaml", "kind: CustomResourceDefinition\nspec: {group: watch.test, names: {kind: Monitor}, versions: [{name: v1}]}\n")
	s.writeChart("web", "tag: default\n", pod("auto")+"---\n"+pod("registry.test/shop/web:{{ .Values.tag }}")+
		`{{ if not (.Capabilities.APIVersions.Has "watch.test/v1/Monitor") }}{{ fail "install the operator" }}{{ end }}`+
		`{{ if .Release.IsUpgrade }}{{ fail "give the old password" }}{{ end }}`)
	s.File("https://charts.test/web.yaml", []byte("tag: chosen\n"))
	bundle := s.build()
	wantShopImages(t, bundle, "web:chosen")
	contains(t, string(entry(t, bundle, catalog.YAMLPath("web", "https://charts.test/web.yaml"))), "tag: chosen")
	s.wantComplete(bundle)

	s.Cluster.Spec.Addons[1].Sources.Chart.ValuesFile += "?token=secret"
	s.fail("private values", "beside the Cluster file")
}

func TestAHooksImageIsCarried(t *testing.T) {
	const addon = "addons: [{name: web, sources: {chart: {path: web}}}]\n"
	s := withCharts(t, addon, "job:v1")
	s.writeChart("web", "", "kind: Job\nmetadata: {name: j, annotations: {helm.sh/hook: pre-install}}\nspec: {containers: [{image: 'registry.test/shop/job:v1'}]}\n")
	wantShopImages(t, s.build(), "job:v1")
}

func TestAPluginsImagesAreThoseOfItsYAML(t *testing.T) {
	s := newSite(t, kubernetesOnly+"\nimages: [registry.test/shop/node:v3.33.1]")
	s.setCluster("network: {plugin: calico, calico: {typha: {enabled: true}}}")
	s.publishAdditions()
	s.File("https://raw.githubusercontent.com/projectcalico/calico/v3.33.1/manifests/calico.yaml",
		[]byte(pod("quay.io/calico/node:v3.33.0")+"---\n"+pod("quay.io/calico/calico:v3.33.0")+"---\n"+pod("registry.test/shop/own:v1")+
			"---\nkind: ConfigMap\ndata: {helper: 'registry.test/shop/helper:v1'}\n"))
	for _, image := range []string{"node:v3.33.1", "calico:v3.33.1", "own:v1", "helper:v1"} {
		s.Image("registry.test/shop/"+image, []byte(image), "amd64")
	}
	bundle := s.build()
	wantShopImages(t, bundle, "calico:v3.33.1 helper:v1 node:v3.33.1 own:v1")
	s.wantComplete(bundle)
}
