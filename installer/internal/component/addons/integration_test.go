//go:build integration

package addons

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/installer/internal/testutil/apitest"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/registry"
)

// TestMain is also the kkbundle that helm starts as its post-renderer.
func TestMain(m *testing.M) {
	if os.Getenv(kube.PostRenderVariable) == "" {
		m.Run()
		return
	}
	var r workloads.Retarget
	settings, err := os.ReadFile(os.Getenv(kube.PostRenderVariable))
	if err = errors.Join(err, json.Unmarshal(settings, &r), RunRetarget(r, os.Stdin, os.Stdout)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1) //nolint:forbidigo // This is a program's main.
	}
}

// fixture is a real API server, and a control plane with nothing recorded on it.
type fixture struct {
	apitest.Server
	*apitest.ControlPlane
	helmVersion string
}

func TestRealAPIServer(t *testing.T) {
	programs := catalogtest.Binaries(t, "kube-apiserver")
	server := apitest.StartServer(t, programs[len(programs)-1])
	run := func(name string, test func(fixture, *testing.T)) {
		t.Run(name, func(t *testing.T) {
			c := fixture{Server: server, ControlPlane: server.ControlPlane(t)}
			apitest.Eventually(t, func() error { return c.Ready(t.Context()) })
			check(t, errors.Join(c.Delete(t.Context(), kube.SystemPath("secrets", stateSecretName)), c.Delete(t.Context(), workloads.StorageClassesPath)))
			test(c, t)
		})
	}
	run("an addon is applied once, and again when it changes", fixture.addon)
	run("storage gives way to an addon's class for good", fixture.otherStorage)
	run("storage is not decided by a failed query", fixture.ownStorage)
	run("KubeSphere's published password is replaced, once", fixture.password)
	helms := catalogtest.Binaries(t, "helm")
	if onPath, err := exec.LookPath("helm"); err == nil && !slices.Contains(helms, onPath) {
		helms = append(helms, onPath)
	}
	for _, helm := range helms {
		out, err := exec.CommandContext(t.Context(), helm, "version", "--template={{.Version}}").Output()
		check(t, err)
		version, _, _ := strings.Cut(string(out), "+")
		run("a chart with helm "+version, func(c fixture, t *testing.T) {
			c.Install(t, "helm", helm)
			c.helmVersion = version
			c.chart(t)
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// deployer returns that of a new run, whose files go to the control plane's folder.
func (c fixture) deployer(t *testing.T, file *manifest.Cluster, localStorage bool) *Deployer {
	t.Helper()
	images := "[nginx:1, nginx:2, openebs/provisioner-localpv:3.3.0, openebs/linux-utils:3.3.0]"
	index := catalogtest.Index(t, catalogtest.Manifest(t, "kubernetesDistributions: [{version: "+c.Version+"}]\nimages: "+images), file, catalog.Options{})
	ahead := &cluster.Host{Name: "cp1", Spec: &file.Spec.Hosts[0], Facts: &facts.Facts{Arch: "amd64"}}
	cl := &cluster.Cluster{File: file, Spec: &file.Spec, InitNode: ahead, Hosts: []*cluster.Host{ahead}, Bundle: bundletest.New(t).Open()}
	cl.State.Decisions = catalogtest.Decide(t, file, index)
	cl.State.Decisions.LocalStorage = localStorage
	cl.Selection, cl.Registry.Destination.Naming = catalog.Select(index, cl.State.Decisions), registry.NamingFor(file, "registry.test")
	cl.SetUp()
	d := New(cl, Options{})
	check(t, d.err)
	for i := range d.all {
		d.all[i].When = workloads.Never // There is no controller to make anything ready.
	}
	d.api = func() kube.Client { return c.Client }
	d.put = func(_ context.Context, _ *cluster.Host, files ...converge.File) error {
		for _, f := range files {
			c.Write(t, f.Path, f.Content)
		}
		return nil
	}
	return d
}

// install makes a run, and returns its plan and notes.
func (c fixture) install(t *testing.T, file *manifest.Cluster, localStorage bool) (plan, notes string, err error) {
	t.Helper()
	d := c.deployer(t, file, localStorage)
	defer d.Close()
	d.reviewed = true
	work, err := d.Observe(workloads.PhaseAddons, workloads.PhaseStorage)(t.Context(), d.InitNode)
	for _, change := range work {
		plan += change.What + "\n"
	}
	err = errors.Join(err, work.Apply(t.Context()))
	return plan, strings.Join(d.Notes(), "\n"), err
}

// settle makes a run whose plan must mention want, and another that must find nothing to do.
func (c fixture) settle(t *testing.T, file *manifest.Cluster, localStorage bool, want string) (notes string) {
	t.Helper()
	plan, _, err := c.install(t, file, localStorage)
	check(t, err)
	catalogtest.Contains(t, plan, want)
	if plan, notes, err = c.install(t, file, localStorage); plan != "" || err != nil {
		t.Errorf("a second run: %q, %v", plan, err)
	}
	return notes
}

func (c fixture) want(t *testing.T, want, jsonPath string, args ...string) {
	t.Helper()
	if got := string(c.Must(t, nil, append([]string{"get", "-o", "jsonpath=" + jsonPath}, args...)...)); got != want {
		t.Errorf("%v: got %q, want %q", args, got, want)
	}
}

func withYAML(t *testing.T, yaml string) *manifest.Cluster {
	t.Helper()
	file := catalogtest.Cluster(t, "addons: [{name: web, namespace: shop, sources: {yaml: {path: [web.yaml]}}}]")
	catalogtest.WriteBeside(t, file, "web.yaml", yaml)
	return file
}

func deployment(name, image string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: ` + name + `}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: web, image: "` + image + `"}]}}}}`
}

func (c fixture) addon(t *testing.T) {
	c.Inject(apitest.Fault{Request: "POST " + kube.SystemPath("secrets", ""), Times: 1, Code: 500, Message: apitest.TimedOut, CarriedOut: true})
	for _, image := range []string{"nginx:1", "nginx:2"} {
		c.settle(t, withYAML(t, deployment("web", image)), false, "apply addon web")
		c.want(t, "registry.test/library/"+image, "{..containers[0].image}", "--namespace=shop", "deployment/web")
	}
	for range 2 { // What was refused is not recorded as applied.
		c.Inject(apitest.Fault{})
		_, _, err := c.install(t, withYAML(t, deployment("Not_A_Name", "nginx:1")), false)
		catalogtest.Contains(t, fmt.Sprint(err), "Invalid value")
		if tries := c.Count("POST /apis/apps"); tries != 1 {
			t.Errorf("a refusal was tried %d times", tries)
		}
	}
}

const nfsClass = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: nfs.test/nfs,
  metadata: {name: nfs, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`

func (c fixture) otherStorage(t *testing.T) {
	notes := c.settle(t, withYAML(t, nfsClass), true, "apply local storage, unless another")
	catalogtest.Contains(t, notes, "the default StorageClass was nfs")
	c.want(t, "nfs", "{.items[*].metadata.name}", "storageclasses")
	check(t, c.Delete(t.Context(), workloads.StorageClassesPath))
	c.settle(t, catalogtest.Cluster(t, ""), true, "")
	c.want(t, "", "{.items[*].metadata.name}", "storageclasses")
}

func (c fixture) ownStorage(t *testing.T) {
	file := catalogtest.Cluster(t, "")
	for _, code := range []int{200, 403, 404, 500} {
		c.Inject(apitest.Fault{Request: "GET " + workloads.StorageClassesPath, Times: 1, Code: code, Message: "no"})
		if _, _, err := c.install(t, file, true); err == nil || c.Count("POST")+c.Count("PATCH") > 0 {
			t.Fatalf("status %d was taken for an answer: %v", code, err)
		}
	}
	c.Inject(apitest.Fault{Request: "GET " + workloads.StorageClassesPath, Times: 2, Code: 500, Message: apitest.TimedOut})
	c.settle(t, file, true, "apply local storage")
	c.want(t, "local", "{.items[*].metadata.name}", "storageclasses")
	c.Must(t, []byte(nfsClass), "apply", "-f", "-")
	catalogtest.Lacks(t, c.settle(t, catalogtest.Cluster(t, "storage: {openebs: {basePath: /srv/volumes}}"), true, "apply local storage\n"), "left out")
}

func (c fixture) chart(t *testing.T) {
	namespace := strings.ReplaceAll(c.helmVersion, ".", "-")
	withImage := func(image string) *manifest.Cluster {
		file := catalogtest.Cluster(t, "addons: [{name: web, namespace: "+namespace+", sources: {chart: {name: web, path: charts, values: [image="+image+"]}}}]")
		catalogtest.WriteBeside(t, file, "charts/web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
		catalogtest.WriteBeside(t, file, "charts/web/templates/web.yaml", deployment("web", "{{ .Values.image }}"))
		catalogtest.WriteBeside(t, file, "charts/web/templates/tests/probe.yaml",
			"{apiVersion: v1, kind: Pod, metadata: {name: probe, annotations: {helm.sh/hook: test}}, spec: {containers: [{name: a, image: not-in-the-bundle}]}}")
		return file
	}
	c.Inject(apitest.Fault{Request: "POST /apis/apps", Times: 1, Code: 500, Message: apitest.TimedOut})
	for _, image := range []string{"nginx:1", "nginx:2"} {
		c.settle(t, withImage(image), false, "the release web")
		c.want(t, "registry.test/library/"+image, "{..containers[0].image}", "--namespace", namespace, "deployment/web")
	}
	for _, byHand := range [][]string{{"rollback", "web", "1"}, {"uninstall", "web"}, {"uninstall", "web", "--keep-history"}} {
		helm, err := c.OpenHelm(t.Context(), kube.BundledHelm{})
		check(t, err)
		_, err = helm.Run(t.Context(), kube.HelmCall{Args: append(byHand, "--namespace", namespace)})
		check(t, err)
		c.settle(t, withImage("nginx:2"), false, "the release web")
		c.want(t, "registry.test/library/nginx:2", "{..containers[0].image}", "--namespace", namespace, "deployment/web")
	}
	older := withImage("nginx:2")
	catalogtest.WriteBeside(t, older, "charts/web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0-rc.1}")
	_, _, err := c.install(t, older, false)
	catalogtest.Contains(t, fmt.Sprint(err), "runs 1.0.0 of its chart")

	_, _, err = c.install(t, withImage("nginx:3"), false)
	catalogtest.Contains(t, fmt.Sprint(err), "the bundle lacks the image nginx:3")

	c.Must(t, nil, "label", "secrets", "--namespace", namespace, "--selector=owner=helm", "--overwrite", "status=pending-install")
	c.settle(t, withImage("nginx:2"), false, "the release web")

	gone := httptest.NewServer(nil)
	gone.Close()
	file := withImage("nginx:1")
	catalogtest.WriteBeside(t, file, "charts/web/values.schema.json", `{"required": ["absent"]}`)
	_, _, err = c.install(t, file, false)
	catalogtest.Contains(t, fmt.Sprint(err), "absent")
	catalogtest.WriteBeside(t, file, "charts/web/values.schema.json", `{"properties": {"image": {"$ref": "`+gone.URL+`/image.json"}}}`)
	_, notes, err := c.install(t, file, false)
	if kubeversion.CompareComponents(c.helmVersion, "v3.16.0") < 0 {
		catalogtest.Contains(t, fmt.Sprint(err), "refers to a URL")
		return
	}
	check(t, err)
	catalogtest.Contains(t, notes, "are not checked")
	c.want(t, "registry.test/library/nginx:1", "{..containers[0].image}", "--namespace", namespace, "deployment/web")
}

const userDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: users.iam.kubesphere.io}
spec:
  group: iam.kubesphere.io
  scope: Cluster
  names: {kind: User, plural: users}
  versions: [{name: v1alpha2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func (c fixture) password(t *testing.T) {
	d := c.deployer(t, catalogtest.Cluster(t, ""), false)
	d.File.KubeSphere = &manifest.KubeSphere{Version: "v3.2.1"}
	changes := func() int {
		work, err := d.KubeSpherePassword(t.Context(), d.InitNode)
		check(t, errors.Join(err, work.Apply(t.Context())))
		return len(work)
	}
	published, err := bcrypt.GenerateFromPassword([]byte(publishedPassword), bcrypt.MinCost)
	check(t, err)
	c.Must(t, []byte(userDefinition), "apply", "-f", "-")
	c.Must(t, nil, "wait", "--for=condition=Established", "crd/users.iam.kubesphere.io")
	c.Must(t, nil, "create", "namespace", "kubesphere-system")
	c.Must(t, nil, "-n", "kubesphere-system", "create", "secret", "generic", "kubesphere-secret", "--from-literal=secret=theirs")
	c.Must(t, fmt.Appendf(nil, `{"apiVersion": "iam.kubesphere.io/v1alpha2", "kind": "User", "metadata": {"name": "admin"}, "spec": {"password": %q}}`, published), "apply", "-f", "-")
	if first, second := changes(), changes(); first != 1 || second != 0 {
		t.Fatalf("%d changes, and then %d", first, second)
	}
	password := c.Must(t, nil, "-n", "kubesphere-system", "get", "secret", "kubesphere-secret", "-o", "go-template={{.data.initAdminPassword | base64decode}}")
	check(t, bcrypt.CompareHashAndPassword(c.Must(t, nil, "get", "users.iam.kubesphere.io", "admin", "-o", "jsonpath={.spec.password}"), password))
	c.want(t, "dGhlaXJz", "{.data.secret}", "-n", "kubesphere-system", "secret", "kubesphere-secret")
}
