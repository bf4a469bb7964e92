//go:build integration

package addons_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	ggcr "github.com/google/go-containerregistry/pkg/registry"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/installer/internal/testutil/apitest"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
	"kkbundle.dev/kkbundle/manifest"
)

const pushPassword = "s3cret-of-ci"

// A site is a real API server and a registry that wants a password. A goroutine stands in for the controllers:
// it makes each Deployment ready and each Job complete, unless its image's tag starts with "broken".
type site struct {
	*testing.T
	apitest.Server
	api      kube.Client
	registry string
	// ns is the test's own namespace, which the texts of a delivery call NS.
	ns string
}

func startSite(t *testing.T) site {
	binaries := catalogtest.Binaries(t, "kube-apiserver")
	s := site{T: t, Server: apitest.StartServer(t, binaries[len(binaries)-1])}
	direct, err := kube.Kubeconfig{Path: s.Kubeconfig}.Open(t.Context())
	s.check(err)
	s.api = direct.Client
	var controller sync.WaitGroup
	controller.Go(func() { s.control(t.Context()) })
	t.Cleanup(controller.Wait)
	return s
}

func startRegistry(t *testing.T) (address string) {
	images := ggcr.New(ggcr.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != pushPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (s site) control(ctx context.Context) {
	type workload struct {
		Metadata struct {
			Name, Namespace string
			Generation      int
		}
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Image string } }
			}
		}
		Status struct{ ObservedGeneration, Succeeded int }
	}
	const done = `{"startTime": "2020-01-01T00:00:00Z", "completionTime": "2020-01-01T00:00:00Z", "succeeded": 1,
		"conditions": [{"type": "SuccessCriteriaMet", "status": "True"}, {"type": "Complete", "status": "True"}]}`
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		for group, resource := range map[string]string{"/apis/apps/v1": "deployments", "/apis/batch/v1": "jobs"} {
			all, _ := kube.Items[workload](ctx, s.api, group+"/"+resource)
			for _, w := range all {
				status := fmt.Sprintf(`{"observedGeneration": %d, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1}`, w.Metadata.Generation)
				if resource == "jobs" {
					status = done
				}
				isSeen := w.Status.ObservedGeneration == w.Metadata.Generation || w.Status.Succeeded > 0
				if !isSeen && !strings.Contains(w.Spec.Template.Spec.Containers[0].Image, ":broken") {
					_ = s.api.MergePatch(ctx, path.Join(group, "namespaces", w.Metadata.Namespace, resource, w.Metadata.Name, "status"), []byte(`{"status": `+status+`}`))
				}
			}
		}
	}
}

// run starts a subtest with a namespace and a registry of its own, on a cluster that has nothing on record.
func (s site) run(name string, test func(site)) {
	s.Run(name, func(t *testing.T) {
		s.T = t
		s.ns = "t" + strings.ToLower(rand.Text()[:8])
		s.check(s.api.Delete(t.Context(), kube.SystemPath("secrets", "kkbundle-applied")))
		s.registry = startRegistry(t)
		test(s)
	})
}

func (s site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// A delivery is a bundle and the file that goes with it.
type delivery struct {
	// version is that of the chart "web", which has these templates, and of the image acme.test/shop/web.
	version            string
	templates          map[string]string
	values, valuesFile string
	// yaml, if set, is the addon "extra". content changes the image under its tag.
	yaml, content string
	// namespace replaces the test's, and naming is more settings of the registry.
	namespace, naming string
	options           installer.DeployOptions
}

const image = "acme.test/shop/web"

func deployment(name, tag, more string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: ` + name + `}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: web, image: "` + image + ":" + tag + `"` + more + `}]}}}}
---
`
}

func web(version, tag string) delivery {
	return delivery{version: version, templates: map[string]string{"web.yaml": deployment("web", tag, "")}}
}

func (d delivery) with(name, template string) delivery {
	d.templates[name] = template
	return d
}

func (s site) options(d delivery, out io.Writer) installer.DeployOptions {
	b := bundletest.New(s.T)
	for _, tag := range []string{"1", "2", "broken"} {
		b.ImageWith(image+":"+tag, [][]byte{[]byte(tag + d.content)})
	}
	var addons []string
	if d.version != "" {
		chart := workloads.ChartFiles{"Chart.yaml": []byte("{apiVersion: v2, name: web, version: " + d.version + "}")}
		for name, text := range d.templates {
			chart[path.Join("templates", name)] = []byte(text)
		}
		b.File(artifact.File{Path: catalog.ChartPath("web", "web", d.version), Component: artifact.Chart, Name: "web", Version: d.version}, chart.Archive())
		addons = append(addons, "{name: web, namespace: NS, sources: {chart: {name: web, path: charts, valuesFile: '"+d.valuesFile+"', values: ["+d.values+"]}}}")
	}
	if d.yaml != "" {
		b.File(artifact.File{Path: catalog.YAMLPath("extra", "extra.yaml"), Component: artifact.YAML, Name: "extra"}, []byte(d.yaml))
		addons = append(addons, "{name: extra, namespace: NS, sources: {yaml: {path: [extra.yaml]}}}")
	}
	text := fmt.Sprintf(`{apiVersion: %s, kind: Cluster, metadata: {name: shop}, spec: {addons: [%s],
  registry: {`+d.naming+`privateRegistry: %q, auths: {%[3]q: {username: ci, password: %s}}}}}`, manifest.APIVersion, strings.Join(addons, ", "), s.registry, pushPassword)
	file, _, err := manifest.ParseCluster(filepath.Join(s.TempDir(), "app.yaml"), []byte(strings.ReplaceAll(text, "NS", cmp.Or(d.namespace, s.ns))), manifest.ClusterOptions{AddonsOnly: true})
	s.check(err)
	o := d.options
	o.File = file
	o.Bundle = b.Open()
	o.Kubeconfig = cmp.Or(o.Kubeconfig, &kube.Kubeconfig{Path: s.Kubeconfig})
	o.Stdout = out
	o.Stderr = out
	o.Timeout = cmp.Or(o.Timeout, time.Minute)
	return o
}

// screen is the output of a run. It cancels the run when that shows a text.
type screen struct {
	mu     sync.Mutex
	text   string
	stopAt string
	stop   func()
}

func (w *screen) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.text += string(p); w.stop != nil && strings.Contains(string(p), w.stopAt) {
		w.stop()
	}
	return len(p), nil
}

// deploy checks a run's exit code and output, and returns the latter.
func (s site) deploy(d delivery, code fault.Kind, want ...string) string {
	s.Helper()
	var out screen
	err := installer.Deploy(s.Context(), s.options(d, &out))
	text := fmt.Sprintln(out.text, err)
	var got fault.Kind
	if err != nil {
		got = fault.KindOf(err)
	}
	if got != code {
		s.Fatalf("want the exit code %d:\n%s", code, text)
	}
	catalogtest.Contains(s, text, want...)
	catalogtest.Lacks(s, text, pushPassword)
	return text
}

// settle deploys, and checks that nothing is left to do then.
func (s site) settle(d delivery, want ...string) string {
	s.Helper()
	text := s.deploy(d, 0, want...)
	s.deploy(d, 0, "nothing to do")
	return text
}

// fail deploys a version that does not become ready.
func (s site) fail(d delivery, want ...string) string {
	s.Helper()
	d.options.Timeout = time.Second
	return s.deploy(d, fault.Failed, want...)
}

// interrupt ends a deploy as Ctrl-C does, once it shows a text.
func (s site) interrupt(d delivery, at string) {
	s.Helper()
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	out := screen{stopAt: at, stop: cancel}
	err := installer.Deploy(ctx, s.options(d, &out))
	catalogtest.Contains(s, fmt.Sprintln(out.text, err), "interrupted; nothing is lost")
}

func (s site) status(healthy bool, want ...string) {
	s.Helper()
	var out screen
	err := installer.Status(s.Context(), installer.Options{Kubeconfig: &kube.Kubeconfig{Path: s.Kubeconfig}, Stdout: &out, Stderr: &out})
	if (err == nil) != healthy {
		s.Errorf("status: %v\n%s", err, out.text)
	}
	catalogtest.Contains(s, out.text, want...)
}

func (s site) kubectl(stdin string, args ...string) string {
	s.Helper()
	return string(s.Must(s.T, []byte(stdin), append(args, "--namespace="+s.ns)...))
}

func (s site) want(want, jsonPath, object string) {
	s.Helper()
	if got := s.kubectl("", "get", object, "--output=jsonpath="+jsonPath); got != want {
		s.Errorf("%s %s: got %q, want %q", object, jsonPath, got, want)
	}
}

func (s site) wantImage(object, tag string) {
	s.Helper()
	s.want(s.registry+"/shop/web:"+tag, "{.spec.template.spec.containers[0].image}", object)
}

// wantObjects checks the names of all objects of some kinds that are not being deleted.
func (s site) wantObjects(kinds string, want ...string) {
	s.Helper()
	const alive = `go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.metadata.name}} {{end}}{{end}}`
	if got := strings.Fields(s.kubectl("", "get", kinds, "--output", alive)); !slices.Equal(got, want) {
		s.Errorf("%s: got %v, want %v", kinds, got, want)
	}
}
