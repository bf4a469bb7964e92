package builder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/testenv"
)

const withHelm = kubernetesOnly + "\ncomponents: {helm: {version: v3.14.3}}"

// publishHelm makes the helm that a build downloads run the real one.
func (s *site) publishHelm() {
	s.t.Helper()
	if runtime.GOOS != "linux" {
		s.t.Skip("the stand-in for helm is published for Linux")
	}
	program := testenv.Binary(s.t, "helm")
	for _, arch := range []string{"amd64", "arm64"} {
		s.Release(fetch.Helm("v3.14.3", "linux", arch), s.HelmArchive([]byte("#!/bin/sh\nexec '"+program+"' \"$@\"\n")))
	}
}

func chartSource(name, version string) map[string]string {
	return map[string]string{
		"Chart.yaml":         "apiVersion: v2\nname: " + name + "\nversion: " + version + "\n",
		"values.yaml":        "tag: default\nsidecar: true\n",
		"templates/pod.yaml": pod(name+":{{ .Values.tag }}") + "{{ if .Values.sidecar }}  - {name: s, image: 'sidecar:{{ .Capabilities.KubeVersion.Version }}'}{{ end }}\n",
	}
}

func chartArchive(t *testing.T, name, version string) []byte {
	t.Helper()
	var files []bundletest.TarFile
	source := chartSource(name, version)
	for _, file := range slices.Sorted(maps.Keys(source)) {
		files = append(files, bundletest.TarFile{Name: name + "/" + file, Content: []byte(source[file])})
	}
	return bundletest.Gzip(t, bundletest.Tar(t, files...))
}

func (s *site) publishChartRepo(versions ...string) {
	const name = "web"
	index := "apiVersion: v1\nentries:\n  " + name + ":\n"
	for _, version := range versions {
		archive, file := chartArchive(s.t, name, version), name+"-"+version+".tgz"
		s.File("https://charts.test/main/"+file, archive)
		index += fmt.Sprintf("  - version: %s\n    digest: %s\n    urls: [%s]\n", version, fetch.Sum(archive), file)
	}
	s.File("https://charts.test/main/index.yaml", []byte(index))
}

func TestChartAddons(t *testing.T) {
	s := newSite(t, withHelm)
	s.publishHelm()
	s.setCluster(`addons:
- {name: from-repo, sources: {chart: {name: web, repo: "https://charts.test/main", valuesFile: web.yaml, values: [sidecar=false, password=hunter2]}}}
- {name: from-oci, sources: {chart: {name: db, repo: "oci://registry.test/charts", version: 2.0.0, valuesFile: left-at-the-site.yaml}}}
- {name: from-path, sources: {chart: {name: own, path: charts, valuesFile: charts/own/production.yaml}}}`)
	s.write("web.yaml", "tag: chosen\npassword: hunter2\n")
	s.publishChartRepo("1.9.0", "1.10.0", "2.0.0-rc.1")
	s.Artifact("registry.test/charts/db:2.0.0", chartLayerType, chartArchive(t, "db", "2.0.0"))
	for file, content := range chartSource("own", "0.1.0") {
		s.write("charts/own/"+file, content)
	}
	s.write("charts/own/production.yaml", "tag: production\npassword: hunter2\n")
	s.publishAdditions()
	for _, image := range []string{"web:chosen", "db:default", "own:production", "sidecar:v1.30.3"} {
		s.Image(image, []byte(image), "amd64")
	}
	s.Lock = s.path("lock.json")

	bundle := s.build()
	for path, want := range map[string]string{
		"addons/from-repo/web-1.10.0.tgz": "web:chosen",
		"addons/from-oci/db-2.0.0.tgz":    "db:default sidecar:v1.30.3",
		"addons/from-path/own-0.1.0.tgz":  "own:production sidecar:v1.30.3",
	} {
		file, _ := bundle.Index().File(path)
		if got := strings.ReplaceAll(strings.Join(file.Images, " "), "docker.io/library/", ""); got != want {
			t.Errorf("%s runs %q, want %q", path, got, want)
		}
		packed := fmt.Sprintf("%s", must(catalog.ChartFiles(bytes.NewReader(entry(t, bundle, path))))(t)) + string(must(json.Marshal(bundle.Index()))(t))
		if strings.Contains(packed, "hunter2") {
			t.Errorf("a value got into %s or the index", path)
		}
	}
	contains(t, strings.Join(references(bundle), " "), "web:chosen", "db:default", "own:production", "sidecar:v1.30.3")
	contains(t, notes(bundle, artifact.NoteUnchecked), "its values file left-at-the-site.yaml was absent")

	want := fetch.Sum(must(os.ReadFile(s.Output))(t))
	s.publishChartRepo("1.10.0", "1.11.0")
	must(0, os.Chtimes(s.path("charts/own/values.yaml"), time.Time{}, time.Unix(1e9, 0)))(t)
	s.Requests()
	if got, requests := s.buildSum(), s.Requests(); got != want || len(requests) > 0 {
		t.Errorf("with the lock: same bytes %t, requests %v", got == want, requests)
	}
}

func TestManifestChartsAndTheirProblems(t *testing.T) {
	s := newSite(t, withHelm+`
charts:
- {name: web, repo: "https://charts.test/main", version: "~1.9", values: [sidecar=false]}
- {name: db, url: "https://charts.test/db.tgz", values: [sidecar=false]}`)
	s.publishHelm()
	s.publishAdditions()
	s.publishChartRepo("1.9.0", "1.9.5", "1.10.0")
	s.File("https://charts.test/db.tgz", chartArchive(t, "db", "2.0.0"))
	s.Image("web:default", []byte("web"), "amd64")
	s.Image("db:default", []byte("db"), "amd64")
	if charts := s.build().Index().FilesOf(artifact.Chart); len(charts) != 2 || charts[0].Path != "addons/db/db-2.0.0.tgz" || charts[1].Version != "1.9.5" {
		t.Errorf("charts: %+v", charts)
	}

	s.write("broken/Chart.yaml", "apiVersion: v2\nname: broken\nversion: 1.0.0\n")
	s.write("broken/templates/a.yaml", `{{ required "give a licence" .Values.licence }}`)
	s.setManifest(withHelm + `
charts:
- {name: nope, repo: "https://charts.test/main"}
- {name: web, repo: "https://charts.test/main", version: 3.0.0}
- {name: web, repo: "https://charts.test/main", version: 1.10.0, sha256: ` + fetch.Sum(nil) + `}
- {name: web, repo: "https://charts.test/main", version: 1.9.0}
- {name: broken, localPath: broken}`)
	s.fail("5 problems", "has no chart nope", "no version 3.0.0 of web", "wrong checksum", "sidecar:v1.30.3 image missing", "give a licence")
}

func TestAnIndexWithAStaleDigest(t *testing.T) {
	s := newSite(t, withHelm+"\ncharts: [{name: web, repo: 'https://charts.test/main', values: [sidecar=false]}]")
	s.publishHelm()
	s.publishAdditions()
	s.publishChartRepo("1.0.0")
	s.Image("web:default", []byte("web"), "amd64")
	repacked := chartArchive(t, "web", "1.0.0")
	repacked[4]++ // gzip's time
	s.File("https://charts.test/main/web-1.0.0.tgz", repacked)
	s.Lock = s.path("lock.json")
	contains(t, notes(s.build(), artifact.NoteUnchecked), "web-1.0.0.tgz")

	repacked[4]++
	s.CacheDir = ""
	s.fail("changed since", "--update-lock")
}

func TestAChartWithManyReleases(t *testing.T) {
	index := "entries:\n  web:\n" + strings.Repeat("  - version: 1.0.0\n    urls: [a]\n    description: "+strings.Repeat("x", 4000)+"\n", 2000)
	if releases := must(readChartIndex(strings.NewReader(index), "web"))(t); len(releases) != 2000 {
		t.Errorf("it read %d", len(releases))
	}
}

func TestHelmIsNotRunUnchecked(t *testing.T) {
	s := newSite(t, "components: {helm: {version: v3.14.3}}\ncharts: [{name: web, localPath: web.tgz}]")
	s.write("web.tgz", string(chartArchive(t, "web", "1.0.0")))
	s.File(fetch.Helm("v3.14.3", runtime.GOOS, runtime.GOARCH).URL, s.HelmArchive([]byte("helm")))
	s.fail("nothing vouches for https://get.helm.sh/")
}

func TestYAMLAddons(t *testing.T) {
	s := newSite(t, kubernetesOnly)
	s.setCluster(`addons:
- name: app
  sources: {yaml: {path: [template.yaml, folder, "https://files.test/remote.yaml"], values: {tag: chosen, password: hunter2}}}`)
	template := pod("app:{{ .tag }}") + "# {{ .password }}\n"
	s.write("template.yaml", template)
	s.write("folder/a.yaml", pod("a:1"))
	s.write("folder/b.yml", pod("b:1"))
	s.File("https://files.test/remote.yaml", []byte(pod("quay.io/team/remote:1")))
	s.publishAdditions()
	images := []string{"app:chosen", "a:1", "b:1", "quay.io/team/remote:1"}
	for _, image := range images {
		s.Image(image, []byte(image), "amd64")
	}

	bundle := s.build()
	contains(t, strings.Join(references(bundle), " "), images...)
	var packed string
	for _, file := range bundle.Index().FilesOf(artifact.YAML) {
		packed += string(entry(t, bundle, file.Path))
	}
	if !strings.Contains(packed, template) || strings.Contains(packed, "hunter2") {
		t.Errorf("packed:\n%s", packed)
	}

	s.write("template.yaml", pod("app:{{ .other }}"))
	must(0, os.RemoveAll(s.path("folder")))(t)
	s.fail("2 problems", "yaml app bad YAML template.yaml", "yaml app unreadable")
}

func TestSecretInLocalYAMLGetsAWarning(t *testing.T) {
	s := newSite(t, "files: [login.yaml]")
	s.write("login.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\n")
	contains(t, notes(s.build(), artifact.NoteWarning), "login.yaml: it holds a Secret")
}

func TestListedPluginImagesBringThePluginsYAML(t *testing.T) {
	s := newSite(t, kubernetesOnly+"\nimages: [calico/node:v3.27.4]")
	s.Image("calico/node:v3.27.4", []byte("node"), "amd64")
	s.Image("calico/cni:v3.27.4", []byte("cni"), "amd64")
	s.publishAdditions()
	s.File("https://raw.githubusercontent.com/projectcalico/calico/v3.27.4/manifests/calico.yaml", []byte(pod("calico/node:v3.27.4")+"---\n"+pod("calico/cni:v3.27.4")))
	bundle := s.build()
	if files := bundle.Index().FilesOf(artifact.Network); len(files) != 1 || files[0].Name != "calico" || files[0].Version != "v3.27.4" {
		t.Errorf("network files: %+v", files)
	}
	contains(t, notes(bundle, artifact.NoteAdded), "network calico v3.27.4", "docker.io/calico/cni:v3.27.4")
}

func TestReadChartIndex(t *testing.T) {
	for name, index := range map[string]string{
		"helm's":   "apiVersion: v1\nentries:\n  other:\n  - description: |\n      web:\n    version: 9.0.0\n  web:\n  - urls:\n    - a.tgz\n\n    version: 1.10\n  zebra:\n  - version: 8.0.0\ngenerated: now\n",
		"indented": "entries:\r\n    # comment\r\n    \"web\":\r\n        - version: '1.10'\r\n          urls: [a.tgz]\r\n    webb: []\r\n",
		"JSON":     ` {"entries": {"other": [], "web": [{"version": "1.10", "urls": ["a.tgz"]}]}}`,
	} {
		got, err := readChartIndex(strings.NewReader(index), "web")
		if err != nil || len(got) != 1 || got[0].Version != "1.10" || !slices.Equal(got[0].URLs, []string{"a.tgz"}) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}
