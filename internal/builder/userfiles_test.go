package builder

import (
	"bytes"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

func TestWhatCountsAsKubernetesYAML(t *testing.T) {
	object := pod("app:1")
	broken := object + "\t- {"
	for _, file := range []struct {
		name, content string
		want          bool
	}{
		{"app.yaml", object, true},
		{"latest", "# made by hand\n---\n" + object, true},
		{"app.json", `{"kind": "Pod", "apiVersion": "v1"}`, true},
		{"powershell.yaml", must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(object))(t), true},
		{"broken.YML", "\t" + broken, true},
		{"broken", "\ufeff" + broken, true},
		{"misspelt.yaml", strings.Replace(object, "kind", "knid", 1), true},
		{"second.yaml", "stray: text\n---\n" + object, true},
		{"list.yaml", "- {apiVersion: v1, kind: Pod}", true},
		{"config.yaml", "kind: Postgres\nimage: logo.png\n", false},
		{"config.yaml", "port: {{ port }}\n\tkind: Web", false},
		{"Chart.yaml", "apiVersion: v2\nname: app\n", false},
		{"values.yaml", "extra:\n- {apiVersion: v1, kind: Pod}\n", false},
		{"install.sh", "kubectl apply -f - <<EOF\n" + object + "EOF\n", false},
		{"README.md", "Apply this:\n\n---\n" + object, false},
		{"empty.yaml", "", false},
	} {
		if got := isKubernetesYAML(file.name, []byte(file.content)); got != file.want {
			t.Errorf("%s: %t\n%s", file.name, got, file.content)
		}
	}
}

func TestFilesOfEveryKind(t *testing.T) {
	s := newSite(t, `files:
- config.yaml
- empty.yaml
- {name: huge.yaml, url: "https://files.test/unsized"}
- https://files.test/model.bin
- https://files.test/nothing
- https://files.test/app.yaml
- 模型 v2.bin
- app.yaml.tmpl
- 应用 (1).yaml`)
	content := map[string]string{
		"config.yaml": "port: 80\n", "empty.yaml": "", "huge.yaml": strings.Repeat("#", kubeyaml.MaxSize+1),
		"model.bin": "\x00weights", "nothing": "", "app.yaml": pod("app:1"),
		"app.yaml.tmpl": pod(`"{{ .image }}"`), "模型 v2.bin": "权重", "应用 (1).yaml": pod("app:1"),
	}
	for name, text := range content {
		s.write(name, text)
		s.File("https://files.test/"+name, []byte(text))
	}
	s.Intercept(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if !strings.HasSuffix(r.URL.Path, "/unsized") {
			serve(w, r)
		} else if r.Method == http.MethodGet {
			_, _ = w.Write([]byte(content["huge.yaml"]))
		}
	})
	s.Image("app:1", []byte("app"), "amd64")
	s.Lock = s.path("lock.json")

	bundle := s.build()
	for name, want := range content {
		file, _ := catalog.UserFile(bundle.Index(), name)
		if isPlain := file.Path == "files/"+name; isPlain == (want == pod("app:1")) || string(entry(t, bundle, file.Path)) != want {
			t.Errorf("%s: %+v", name, file)
		}
	}
	contains(t, strings.Join(references(bundle), " "), "app:1")
	if warnings := notes(bundle, artifact.NoteWarning); !strings.HasPrefix(warnings, "files/huge.yaml: it is over 16 MiB") || strings.Count(warnings, "\n") != 1 {
		t.Errorf("warnings: %s", warnings)
	}

	first := must(os.ReadFile(s.Output))(t)
	s.Requests()
	if got, requests := s.buildSum(), s.Requests(); got != fetch.Sum(first) || len(requests) > 0 {
		t.Errorf("with the lock: same bytes %t, requests %v", got == fetch.Sum(first), requests)
	}
	s.BasePath = s.write("first.tar.gz", string(first))
	s.Reuse = []string{s.BasePath}
	s.CacheDir = ""
	if got, requests := s.buildSum(), s.downloads("files.test"); got != fetch.Sum(first) || len(requests) > 0 {
		t.Errorf("with --reuse: same bytes %t, requests %v", got == fetch.Sum(first), requests)
	}

	s.Writer.Base = must(artifact.LoadInventory(s.BasePath, ""))(t)
	s.Output = s.path("delta.tar.gz")
	s.write("config.yaml", "port: 8080\n")
	s.build()
	if delta := must(os.ReadFile(s.Output))(t); len(delta) > 1<<20 || !bytes.Contains(delta, []byte("port: 8080")) {
		t.Errorf("the delta has %d bytes", len(delta))
	}
}

func TestProblemsWithFiles(t *testing.T) {
	s := newSite(t, `files: [models, broken.yaml, absent.bin, "https://files.test/page", {localPath: models/config.json, sha256: `+fetch.Sum(nil)+`}]`)
	s.write("models/config.json", "{}")
	s.write("broken.yaml", pod("app:1")+"\t{")
	s.File("https://files.test/page", []byte("<html>Sign in</html>"))
	s.fail("5 problems", "file models directory", "file broken.yaml bad YAML", "file absent.bin unreadable", "file page web page", "file config.json wrong checksum")
}

func TestADirectoryOfKubernetesYAMLIsOneFile(t *testing.T) {
	s := newSite(t, "files: [deploy]")
	s.write("deploy/a.yaml", pod("a:1"))
	s.Image("a:1", []byte("a"), "amd64")
	if file, _ := catalog.UserFile(s.build().Index(), "deploy"); len(file.Images) != 1 {
		t.Errorf("%+v", file)
	}
}

func TestASizeLimitIsNotBlamedOnTheNetwork(t *testing.T) {
	s := newSite(t, kubernetesOnly)
	s.setCluster(`addons:
- {name: remote, sources: {yaml: {path: ["https://files.test/large"]}}}
- {name: local, sources: {yaml: {path: [large]}}}
- {name: chart, sources: {chart: {name: large}}}
- {name: values, sources: {chart: {name: web.tgz, valuesFile: "https://files.test/large"}}}
- {name: index, sources: {chart: {name: web, repo: "https://files.test"}}}`)
	s.publishAdditions()
	large := make([]byte, kubeyaml.MaxSize+1)
	s.File("https://files.test/large", large)
	s.File("https://files.test/index.yaml", large)
	s.write("web.tgz", string(chartArchive(t, "web", "1.0.0")))
	must(0, os.Truncate(s.write("large", ""), catalog.MaxChartSize+1))(t)
	s.fail("5 problems", "yaml remote too large", "yaml local unusable YAML", "chart chart too large", "chart values too large", "chart index bad index")
}

func TestTheClustersFilesMustBeCarried(t *testing.T) {
	s := newSite(t, kubernetesOnly+"\nfiles: [model.bin]")
	s.write("model.bin", "weights")
	s.setCluster("system: {files: [{name: modle.bin, path: /opt/}], preInstall: [{bash: 'true', materials: [at-the-site.key]}]}")
	s.publishAdditions()
	s.fail("the file modle.bin", "cluster.yaml:7", "the bundle has model.bin")
	s.setCluster("system: {files: [{name: model.bin, path: /opt/}], preInstall: [{bash: 'true', materials: [at-the-site.key]}]}")
	s.build()
}
