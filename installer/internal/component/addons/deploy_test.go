//go:build integration

package addons_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"kkbundle.dev/kkbundle/installer"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/testutil/apitest"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

// TestDeploy uses the helm on PATH.
func TestDeploy(t *testing.T) {
	s := startSite(t)
	s.run("release after release", site.releases)
	s.run("hooks", site.hooks)
	s.run("checks before any change", site.checks)
	s.run("YAML", site.yaml)
	s.run("volumes stay", site.volumes)
	s.run("interruptions", site.interruptions)
	s.run("a first install that failed starts over", site.firstInstall)
	s.run("drift", site.drift)
	s.run("one name in two namespaces", site.twins)
	s.run("what others made", site.foreign)
	s.run("a user with one namespace", site.tenant)
}

const secret = `{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {word: {{ .Values.word | default "none" | quote }} }}`

func (s site) releases() {
	first := web("1.0.0", "1").with("secret.yaml", secret)
	first.values = "greeting=hello, word=sesame, db.password=hunter2"
	s.settle(first, "install web 1.0.0 as the release web", "image shop/web:1", "write the pull secret")
	s.want("kkbundle-"+strings.NewReplacer(".", "-", ":", "-").Replace(s.registry), "{..imagePullSecrets[0].name}", "deployment/web")

	second := web("2.0.0", "2").with("secret.yaml", secret)
	second.values = "greeting=howdy, word=barley, db.password=hunter3, userPassword=hunter4, hook=https://chat.test/T0/hunter5aaaaaaaaaaaaaaaaaa"
	text := s.settle(second, "from 1.0.0 to 2.0.0", "image shop/web:1 -> shop/web:2", "value greeting: hello -> howdy", "value word changes", "value db.password changes")
	catalogtest.Lacks(s, text, "sesame", "barley", "hunter")
	s.deploy(first, fault.Unmet, "runs 2.0.0 of its chart")

	s.fail(web("3.0.0", "broken"), "deployment/web has not been seen", "rolled back to 2.0.0, which is ready")
	s.wantImage("deployment/web", "2")
	s.want("YmFybGV5", "{.data.word}", "secret/web")
	s.status(true, "web chart", "the addons of t are healthy")
	rebuilt := web("3.0.0", "broken")
	rebuilt.content = "mended"
	rebuilt.options.DryRun = true
	s.deploy(rebuilt, 0, "-> shop/web:broken@sha256:")
	s.deploy(second, 0, "nothing to do")

	second.values = "" // helm would keep the last ones.
	s.settle(second, "value greeting: howdy -> unset")
	s.want("bm9uZQ==", "{.data.word}", "secret/web")

	second.content = "rebuilt"
	s.settle(second, "image shop/web:2 -> shop/web:2@sha256:")
	catalogtest.Contains(s, s.kubectl("", "get", "deployment/web", "--output=yaml"), "web:2@sha256:")
	s.kubectl("", "delete", "deployment/web")
	s.status(false, "deployment/web does not exist")
}

func job(tag string) string {
	return `{{- define "step" }}migrate{{ end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "step" . }}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  activeDeadlineSeconds: 10000000
  template:
    spec:
      restartPolicy: Never
      containers: [{name: a, image: "` + image + ":" + tag + `", args: [{{ .Release.IsUpgrade | quote }}]}]
`
}

const settings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`

func (s site) hooks() {
	s.settle(web("1.0.0", "1").with("job.yaml", job("1")+"---\n"+settings))
	s.wantImage("job/migrate", "1")
	catalogtest.Contains(s, s.kubectl("", "get", "job/migrate", "--output=jsonpath={..imagePullSecrets}"), "kkbundle-")

	// The version that fails has dropped an object, which helm by itself cannot go back to.
	s.fail(web("2.0.0", "2").with("job.yaml", job("broken")), "job/migrate is not complete", "rolled back to 1.0.0")
	s.want("true", "{..containers[0].args[0]}", "job/migrate")
	s.wantImage("deployment/web", "1")
	s.wantObjects("configmaps", "settings")
	s.status(true)
}

func claim(name, spec string) string {
	return `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: ` + name + `}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, ` + spec + `}}
---
`
}

const (
	definition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: shelves.acme.test},
  spec: {group: acme.test, scope: Namespaced, names: {kind: Shelf, plural: shelves}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
	shelf = "{apiVersion: acme.test/v1, kind: Shelf, metadata: {name: top}}\n---\n"
)

func (s site) checks() {
	d := web("1.0.0", "1").with("old.yaml", "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: web}}").with("claim.yaml", claim("data", "storageClassName: fast"))
	d.yaml = shelf + claim("plain", "") + strings.Replace(deployment("theirs", "9", ""), image, s.registry+"/shop/web", 1)
	s.deploy(d, fault.Unmet, "PodDisruptionBudget in policy/v1beta1 is not served", "the StorageClass fast", "Shelf in acme.test/v1 is not served",
		"the claim plain asks for the default StorageClass", "neither the bundle nor the registry has the image", "5 checks failed, and nothing was changed")
	s.deploy(web("1.0.0", "7"), fault.Unmet, "the bundle lacks the image "+image+":7")
	s.deploy(web("1.0.0", `{{ required "say which tag" .Values.tag }}`), fault.Unmet, "say which tag")
	d = web("1.0.0", "1")
	d.valuesFile = "lost.yaml"
	catalogtest.Lacks(s, s.deploy(d, fault.Unmet, "lost.yaml does not exist", "put the file there"), "build the bundle again")
	if exists, err := s.api.Exists(s.Context(), kube.CorePath(s.ns, "", "")); exists || err != nil {
		s.Fatalf("the namespace was made: %v", err)
	}

	// What the same run brings counts.
	d = web("1.0.0", "1").with("../crds/shelf.yaml", "---\n"+definition).with("shelf.yaml", shelf).with("claim.yaml", claim("data", "storageClassName: fast"))
	d.yaml = strings.Replace(shelf, "top", "low", 1) + "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: acme.test/disk}"
	s.settle(d)
	s.wantObjects("shelves", "low", "top")

	// helm itself would leave the CRD as it is, and the server would drop the new field.
	d.version = "2.0.0"
	d.with("../crds/shelf.yaml", "---\n"+strings.Replace(definition, "{type: object}", "{type: object, properties: {height: {type: string}}}", 1))
	s.settle(d.with("shelf.yaml", strings.Replace(shelf, "}}", "}, height: tall}", 1)), "update the CRD shelves.acme.test")
	s.want("tall", "{.height}", "shelf/top")
}

func (s site) yaml() {
	const variable = `, env: [{name: OLD, value: "yes"}]`
	s.settle(delivery{yaml: deployment("api", "1", variable) + settings})
	s.fail(delivery{yaml: deployment("api", "broken", ", command: [oops]") + deployment("new", "2", "")},
		"change deployment/api", "create deployment/new", "configmap/settings has left the YAML, and stays", "rolled back to its earlier YAML, which is ready")
	s.wantImage("deployment/api", "1")
	s.want("OLD", "{..containers[0].env[*].name}{..containers[0].command}", "deployment/api")
	s.wantObjects("deployments", "api")
	s.deploy(delivery{yaml: deployment("api", "1", variable) + settings}, 0, "nothing to do")

	s.fail(delivery{yaml: deployment("api", "2", "") + deployment("Not_A_Name", "2", "")}, "Invalid value", "rolled back")
	s.wantImage("deployment/api", "1")

	// As when a run over SSH has applied it in between.
	s.kubectl(strings.Replace(deployment("api", "1", variable+", workingDir: /old"), image, s.registry+"/shop/web", 1), "apply", "-f", "-")
	s.settle(delivery{yaml: deployment("api", "2", "")}, "image shop/web:1 -> shop/web:2")
	s.want("", "{..containers[0].env}{..containers[0].workingDir}", "deployment/api")

	// kubectl takes the first two, and the server's apply by itself does not.
	unusual := strings.Replace(deployment("api", "2", ", env: [{name: A, value: a}, {name: A, value: b}]"), "spec: {", "spec: {strategy: {type: Recreate}, ", 1)
	unusual += "{apiVersion: v1, kind: ConfigMapList, items: [" + settings + "]}\n---\n"
	s.deploy(delivery{yaml: unusual + plainJob("1")}, 0)
	s.settle(delivery{yaml: unusual + plainJob("2")})
	s.want("Recreate b", "{.spec.strategy.type} {..env[*].value}", "deployment/api")
	s.wantImage("job/once", "2")
	s.wantObjects("secrets", s.kubectl("", "get", "deployment/api", "--output=jsonpath={..imagePullSecrets[0].name}"))
}

func (s site) volumes() {
	bound := func(name string) string { return claim(name, "volumeName: "+name) }
	listed := "{apiVersion: v1, kind: List, metadata: {}, items: [" + strings.TrimSuffix(bound("listed"), "\n---\n") + "]}"
	d := web("1.0.0", "1").with("claims.yaml", bound("dropped")+bound("kept")).with("list.yaml", listed)
	d.yaml = deployment("api", "1", "") + bound("plain") + settings
	s.settle(d)
	s.kubectl(strings.Replace(bound("owned"), "name: owned}", "name: owned, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: u}]}", 1), "create", "-f", "-")

	d.version = "2.0.0"
	s.settle(d.with("claims.yaml", bound("kept")), "persistentvolumeclaim/dropped has left the chart, and stays")
	failing := web("3.0.0", "broken").with("claims.yaml", bound("kept")+bound("added"))
	s.fail(failing, "rolled back")

	s.deploy(delivery{}, 0, "addon web chart in "+s.ns+" is not in the file, and STAYS installed", "addon extra in", "nothing to do")
	s.wantObjects("deployments", "api", "web")
	d.options.Remove = []string{"web"}
	s.deploy(d, fault.Unmet, "the file still has that addon")
	var none delivery
	none.options.Remove = []string{"web", "extra"}
	s.settle(none, "remove addon web chart", "delete deployment/web", "delete configmap/settings")
	s.wantObjects("deployments,configmaps")
	s.wantObjects("persistentvolumeclaims", "added", "dropped", "kept", "listed", "owned", "plain")
	s.want("", "{.metadata.ownerReferences}", "persistentvolumeclaim/owned")
	s.status(true, "no addon on record")
}

func (s site) interruptions() {
	s.settle(web("1.0.0", "1"))
	s.interrupt(web("2.0.0", "broken"), "has not been seen")
	s.status(false)
	s.fail(web("3.0.0", "broken"), "rolled back to 1.0.0")

	// What a helm leaves that is killed after it has applied its objects.
	s.interrupt(web("2.0.0", "2").with("web.yaml", deployment("web", "broken", ", command: [oops]")), "has not been seen")
	s.kubectl("", "label", "secret/sh.helm.release.v1.web.v5", "--overwrite", "status=pending-upgrade")
	s.kubectl("", "label", "secret/sh.helm.release.v1.web.v4", "--overwrite", "status=deployed")
	s.settle(web("2.0.1", "2"), "recover the release web, whose revision 5 is stuck in pending-upgrade")
	s.want("", "{..containers[0].command}", "deployment/web")

	// A run that is waiting for its pods has the lock.
	ctx, cancel := context.WithCancel(s.Context())
	waiting := make(chan struct{})
	first := s.options(web("4.0.0", "broken"), &screen{stopAt: "has not been seen", stop: sync.OnceFunc(func() { close(waiting) })})
	var run sync.WaitGroup
	run.Go(func() { _ = installer.Deploy(ctx, first) })
	<-waiting
	s.deploy(web("5.0.0", "2"), fault.Unmet, "another run is changing the addons: deploy by")
	cancel()
	run.Wait()
	s.settle(web("2.0.1", "2")) // Going back from what has never worked is no downgrade.
}

func (s site) tenant() {
	s.kubectl("", "create", "namespace", s.ns)
	s.kubectl("", "create", "serviceaccount", "vendor")
	s.kubectl(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: all}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]}`, "create", "-f", "-")
	s.kubectl("", "create", "rolebinding", "vendor", "--role=all", "--serviceaccount="+s.ns+":vendor")
	admin, err := os.ReadFile(s.Kubeconfig)
	s.check(err)
	token := strings.TrimSpace(s.kubectl("", "create", "token", "vendor"))
	d := web("1.0.0", "1").with("claim.yaml", claim("data", ""))
	d.yaml = deployment("api", "1", "")
	d.options.Kubeconfig = &kube.Kubeconfig{Path: apitest.WriteTemp(s.T, regexp.MustCompile(`token: \w+`).ReplaceAllString(string(admin), "token: "+token))}
	s.settle(d, "its claims are not checked")
	s.wantObjects("deployments", "api", "web")
}

func plainJob(tag string) string {
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never,
  containers: [{name: a, image: "` + image + ":" + tag + `", env: [{name: DB, value: open sesame}]}]}}}}`
}

func (s site) firstInstall() {
	version := func(tag, more string) delivery {
		d := web("1.0.0", "1").with("web.yaml", deployment("web", "1", more)).with("secret.yaml", `{{ if .Release.IsUpgrade }}{{ fail "give the old password" }}{{ end }}`+secret)
		// The hook is in a subchart whose directory has another name.
		d.with("../charts/database/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}")
		return d.with("../charts/database/templates/job.yaml", strings.Replace(job(tag), "pre-install,pre-upgrade", "post-install", 1))
	}
	s.fail(version("broken", ", command: [oops]"), "job/migrate is not complete")
	uid := s.kubectl("", "get", "secret/web", "--output=jsonpath={.metadata.uid}")
	s.fail(version("broken", ", command: [oops]"), "it starts over", "job/migrate is not complete")
	s.settle(version("1", ""), "it starts over")
	s.wantImage("job/migrate", "1")
	s.want("", "{..containers[0].command}", "deployment/web")
	s.want(uid, "{.metadata.uid}", "secret/web")
}

func (s site) drift() {
	d := web("1.0.0", "1").with("settings.yaml", settings).with("job.yaml", plainJob("1"))
	s.deploy(d, 0)
	s.kubectl("", "set", "image", "deployment/web", "web=hotfix:1")
	s.kubectl("", "delete", "configmap/settings")
	s.settle(d)
	s.wantImage("deployment/web", "1")
	s.wantObjects("configmaps", "settings")

	// The refusal of a changed Job quotes its pod.
	text := s.fail(web("2.0.0", "1").with("job.yaml", plainJob("2")), "field is immutable", "rolled back")
	catalogtest.Lacks(s, text, "sesame")

	s.kubectl("", "delete", "job/once")
	d.naming = "namespaceOverride: flat, "
	s.settle(d, "which stays at 1.0.0", "-> flat/web:1")

	// An earlier kkbundle recorded only the hash.
	s.check(s.api.MergePatch(s.Context(), kube.SystemPath("secrets", "kkbundle-applied"), []byte(`{"data": {"about.addon_web_chart": null}}`)))
	s.kubectl("", "delete", "job/once")
	d.content = "rebuilt"
	s.settle(d, "image flat/web:1 -> flat/web:1@sha256:")
}

func (s site) twins() {
	d := delivery{yaml: deployment("api", "1", "") + "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: shared}}"}
	s.deploy(d, 0)
	d.namespace = s.ns + "-new"
	s.settle(d, "--remove "+s.ns+"/extra")
	d.options.Remove = []string{"extra"}
	s.deploy(d, fault.Unmet, "addons in several namespaces have that name")
	d.options.Remove = []string{s.ns + "/extra"}
	s.settle(d, "delete deployment/api")
	s.wantObjects("deployments")
	s.want("shared", "{.metadata.name}", "clusterrole/shared")
}

func (s site) foreign() {
	s.kubectl("", "create", "namespace", s.ns)
	s.kubectl("---\n"+deployment("api", "1", ""), "apply", "-f", "-")
	s.kubectl("", "create", "configmap", "settings", "--from-literal=from=site")
	s.fail(delivery{yaml: deployment("api", "broken", "") + strings.Replace(settings, "}}", "}, data: {from: vendor}}", 1)}, "rolled back")
	s.want(image+":1", "{.spec.template.spec.containers[0].image}", "deployment/api")
	s.want("site", "{.data.from}", "configmap/settings")

	// An addon is rolled back even if a later one fails before it is waited for.
	s.deploy(web("1.0.0", "1"), 0)
	d := web("2.0.0", "broken")
	d.yaml = deployment("Not_A_Name", "1", "")
	s.fail(d, "addon web has failed too")
	s.wantImage("deployment/web", "1")
}
