package addons

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"

	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// release is one revision of a Helm release. The zero value is one that does not exist.
// https://github.com/helm/helm/blob/v3.19.0/pkg/release/release.go
type release struct {
	Name, Namespace string
	Revision        int `json:"version"`
	Info            struct{ Description string }
	Chart           struct{ Metadata workloads.ChartVersions }
	Config          map[string]any
	Manifest        string
	Hooks           []workloads.Hook

	// uid is that of the revision's Secret. Unlike its number, it differs after an uninstall.
	uid     string
	status  string
	objects kubeyaml.Objects
	// lastDeployed is the newest revision that has succeeded, or 0.
	lastDeployed int
}

func (r release) isDeployed() bool { return r.status == "deployed" }

// isStuck reports whether a helm began the revision and did not end it. No other can change the release then.
func (r release) isStuck() bool {
	return strings.HasPrefix(r.status, "pending-") || r.status == "uninstalling"
}

func (r release) awaited() []workloads.Object { return workloads.Awaited(r.objects, r.Namespace) }

func (r release) refs() []kube.Ref { return kube.RefsOf(r.objects, r.Namespace) }

// everything returns the objects with those of the hooks, as a copy that may be changed.
func (r release) everything() kubeyaml.Objects {
	return append(r.objects.Clone(), workloads.HookObjects(r.Hooks...)...)
}

// holdingUp returns what helm is waiting for, or was when it gave up.
func (r release) holdingUp(waits bool) []workloads.Object {
	for _, h := range r.Hooks {
		if h.LastRun.Phase == "Running" || h.LastRun.Phase == "Failed" {
			return workloads.Awaited(workloads.HookObjects(h), r.Namespace)
		}
	}
	if waits {
		return r.awaited()
	}
	return nil
}

// serving returns the revision that last succeeded, or none.
func (r release) serving(ctx context.Context, api func() kube.Client) (release, error) {
	switch r.lastDeployed {
	case 0:
		return release{}, nil
	case r.Revision:
		return r, nil
	}
	return readRevision(ctx, api(), r.Namespace, r.Name, r.lastDeployed)
}

// isNewerThan reports whether the release runs a later version of its chart.
func (r release) isNewerThan(version string) bool {
	have, haveErr := semver.NewVersion(r.Chart.Metadata.Version)
	want, wantErr := semver.NewVersion(version)
	return haveErr == nil && wantErr == nil && have.GreaterThan(want)
}

func (d *Deployer) release(ctx context.Context, c *workloads.Chart) (release, error) {
	if !d.Up() {
		return release{}, nil
	}
	return readRelease(ctx, d.api(), c.Namespace, c.Release)
}

// releasePath is the API path of the Secrets in which helm keeps a release's revisions. more narrows them down.
func releasePath(namespace, name, more string) string {
	return kube.CorePath(namespace, "secrets", "") + "?labelSelector=" + url.QueryEscape("owner=helm,name="+name+more)
}

// readRelease returns the last revision.
func readRelease(ctx context.Context, api kube.Client, namespace, name string) (release, error) {
	secrets, err := kube.Items[kube.Secret](ctx, api, releasePath(namespace, name, ",status notin (superseded)"))
	if err != nil || len(secrets) == 0 {
		return release{}, err
	}
	number := func(s kube.Secret) int {
		n, _ := strconv.Atoi(s.Metadata.Labels["version"])
		return n
	}
	last, err := decodeRevision(slices.MaxFunc(secrets, func(a, b kube.Secret) int { return number(a) - number(b) }))
	for _, secret := range secrets {
		if secret.Metadata.Labels["status"] == "deployed" {
			last.lastDeployed = max(last.lastDeployed, number(secret))
		}
	}
	return last, err
}

// Each revision is a Secret with compressed JSON: https://github.com/helm/helm/blob/v3.19.0/pkg/storage/driver/util.go
func revisionPath(namespace, name string, revision int) string {
	return kube.CorePath(namespace, "secrets", fmt.Sprintf("sh.helm.release.v1.%s.v%d", name, revision))
}

func readRevision(ctx context.Context, api kube.Client, namespace, name string, revision int) (release, error) {
	var secret kube.Secret
	if err := api.Get(ctx, revisionPath(namespace, name, revision), &secret); err != nil {
		return release{}, err
	}
	return decodeRevision(secret)
}

func revisionJSON(secret kube.Secret) (io.Reader, error) {
	return gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])))
}

func decodeRevision(secret kube.Secret) (release, error) {
	r := release{uid: secret.Metadata.UID, status: secret.Metadata.Labels["status"]}
	text, err := revisionJSON(secret)
	if err == nil {
		err = r.read(text)
	}
	if err != nil {
		return release{}, fmt.Errorf("helm's Secret %s/%s: %w", secret.Metadata.Namespace, secret.Metadata.Name, err)
	}
	return r, nil
}

func (r *release) read(text io.Reader) (err error) {
	if err = json.NewDecoder(text).Decode(r); err == nil {
		r.objects, err = kubeyaml.Parse([]byte(r.Manifest))
	}
	r.objects = r.objects.Flat()
	return err
}

// A revisionEdit changes what helm has stored of a revision, and the labels by which it finds it.
type revisionEdit func(stored kube.Object, labels map[string]string) error

func markFailed(stored kube.Object, labels map[string]string) error {
	labels["status"] = "failed"
	if info, ok := stored["info"].(kube.Object); ok {
		info["status"] = "failed"
		info["description"] = "Interrupted"
	}
	return nil
}

func withObjects(objects kubeyaml.Objects) revisionEdit {
	return func(stored kube.Object, _ map[string]string) error {
		text, err := objects.Marshal()
		stored["manifest"] = "---\n" + string(text)
		return err
	}
}

func (d *Deployer) editRevision(ctx context.Context, r release, edit revisionEdit) error {
	path := revisionPath(r.Namespace, r.Name, r.Revision)
	var secret kube.Secret
	if err := d.api().Get(ctx, path, &secret); err != nil {
		return err
	}
	text, err := revisionJSON(secret)
	if err != nil {
		return err
	}
	var stored kube.Object
	decoder := json.NewDecoder(text)
	decoder.UseNumber()
	if err := decoder.Decode(&stored); err != nil {
		return err
	}
	if err := edit(stored, secret.Metadata.Labels); err != nil {
		return err
	}
	data := map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, compressedJSON(stored))}
	return d.api().Patch(ctx, path, kube.Secret{Metadata: kube.Metadata{Labels: secret.Metadata.Labels}, Data: data})
}

func compressedJSON(value any) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_ = errors.Join(json.NewEncoder(w).Encode(value), w.Close()) // It was JSON before, and memory takes all.
	return out.Bytes()
}
