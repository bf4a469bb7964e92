package control

import (
	"context"
	"regexp"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kubeapi"
	"kkbundle.dev/kkbundle/installer/internal/site"
)

// editConfigMap observes that one entry of a ConfigMap in kube-system is as edit leaves it.
func (c *Cluster) editConfigMap(ctx context.Context, what, name, key string, edit func(string) string) (engine.Work, error) {
	path := kubeapi.SystemPath("configmaps", name)
	edited := func(ctx context.Context) (text string, differs bool, err error) {
		var have kubeapi.ConfigMap
		err = c.API().Get(ctx, path, &have)
		text = edit(have.Data[key])
		return text, text != have.Data[key], err
	}
	if c.Up() {
		if _, differs, err := edited(ctx); err != nil || !differs {
			return nil, err
		}
	}
	return engine.Do(what, func(ctx context.Context) error {
		text, _, err := edited(ctx)
		if err != nil {
			return err
		}
		return c.API().Patch(ctx, path, kubeapi.ConfigMap{Data: map[string]string{key: text}})
	}), nil
}

var serverLine = regexp.MustCompile(`(?m)^(\s*server: ).*$`)

// Proxy observes that, with haproxy, each kube-proxy uses its own node's way to the API.
// By name it would not: a pod keeps the /etc/hosts that its node had while joining.
func (c *Cluster) Proxy(ctx context.Context, _ *site.Host) (engine.Work, error) {
	if c.Balancer() != site.HAProxy || c.Spec.Kubernetes.DisableKubeProxy {
		return nil, nil
	}
	return c.editConfigMap(ctx, "point kube-proxy at each node's own balancer", "kube-proxy", "kubeconfig.conf", func(conf string) string {
		return serverLine.ReplaceAllString(conf, "${1}https://127.0.0.1:6443")
	})
}
