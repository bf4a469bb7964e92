package addons

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// pullSecretName differs by registry, since two files may deploy into one namespace.
func (d *Deployer) pullSecretName() string {
	return "kkbundle-" + strings.Trim(notInName.ReplaceAllString(d.Registry.Address(), "-"), "-")
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// pullSecret observes the Secret with which an addon's pods pull, in each namespace that it is known to have pods in.
func (d *Deployer) pullSecret(ctx context.Context, w workloads.Workload, applied appliedState) (engine.Work, error) {
	if w.Addon == nil || w.Definitions || d.options.Pull.Password == "" {
		return nil, nil
	}
	objects := slices.Clone(applied.about(applied.keyOf(w)).Objects)
	if w.Chart != nil {
		live, err := d.release(ctx, w.Chart)
		if err != nil {
			return nil, err
		}
		objects = append(live.awaited(), workloads.Object{Namespace: w.Chart.Namespace})
	} else if yaml, _ := kubeyaml.Parse(w.YAML); len(yaml.Images()) > 0 {
		objects = append(objects, workloads.Object{Namespace: w.Addon.Namespace})
	}
	return d.pullSecretsFor(ctx, objects)
}

// pullSecretsBeside serves the namespaces that an addon has only just made. Their pods try again.
func (d *Deployer) pullSecretsBeside(ctx context.Context, objects []workloads.Object) error {
	work, err := d.pullSecretsFor(ctx, objects)
	return cmp.Or(err, work.Apply(ctx))
}

// https://kubernetes.io/docs/concepts/configuration/secret/#docker-config-secrets
func (d *Deployer) pullSecretsFor(ctx context.Context, objects []workloads.Object) (work engine.Work, _ error) {
	auth := d.options.Pull
	if auth.Password == "" {
		return nil, nil
	}
	const key = ".dockerconfigjson"
	config := cluster.JSON(kube.Object{"auths": kube.Object{d.Registry.Address(): kube.Object{"auth": []byte(auth.Username + ":" + auth.Password)}}})
	want := kube.Secret{Metadata: kube.Metadata{Name: d.pullSecretName()}, Type: "kubernetes.io/dockerconfigjson", Data: map[string][]byte{key: config}}
	seen := map[string]bool{"": true}
	for _, o := range objects {
		if seen[o.Namespace] {
			continue
		}
		seen[o.Namespace] = true
		path := kube.CorePath(o.Namespace, "secrets", want.Metadata.Name)
		var have kube.Secret
		if _, err := d.api().Find(ctx, path, &have); err != nil {
			return nil, err
		}
		if !bytes.Equal(have.Data[key], config) {
			what := fmt.Sprintf("write the pull secret %s in %s, with the credentials of %s", want.Metadata.Name, o.Namespace, auth.Username)
			work.Add(what, func(ctx context.Context) error {
				return cmp.Or(d.api().EnsureNamespace(ctx, o.Namespace), d.api().PatchOrCreate(ctx, path, want))
			})
		}
	}
	return work, nil
}
