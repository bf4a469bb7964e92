package kubernetes

import (
	"context"
	"encoding/json"
	"regexp"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
)

var serverLine = regexp.MustCompile(`(?m)^(\s*server: ).*$`)

// Proxy observes that, with haproxy, each kube-proxy uses its own node's way to the API.
// By name it would not: a pod keeps the /etc/hosts that its node had while joining.
func (c *Component) Proxy(ctx context.Context, _ *cluster.Host) (engine.Work, error) {
	if c.LoadBalancer() != cluster.HAProxy || c.Spec.Kubernetes.DisableKubeProxy {
		return nil, nil
	}
	const key = "kubeconfig.conf"
	path := kube.SystemPath("configmaps", "kube-proxy")
	edited := func(ctx context.Context) (text string, differs bool, err error) {
		var have kube.ConfigMap
		err = c.API().Get(ctx, path, &have)
		text = serverLine.ReplaceAllString(have.Data[key], "${1}https://127.0.0.1:6443")
		return text, text != have.Data[key], err
	}
	if c.Up() {
		if _, differs, err := edited(ctx); err != nil || !differs {
			return nil, err
		}
	}
	return engine.Do("point kube-proxy at each node's own load balancer", func(ctx context.Context) error {
		text, _, err := edited(ctx)
		if err != nil {
			return err
		}
		return c.API().Patch(ctx, path, kube.ConfigMap{Data: map[string]string{key: text}})
	}), nil
}

const dnsDeployment = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"

// hastenDNS has the kubelet ask CoreDNS every second whether it is ready, where kubeadm's
// ten would be spent waiting each time that a pod of it starts. It still takes 30 seconds to give one up.
func (c *Component) hastenDNS(ctx context.Context) error {
	const patch = `{"spec": {"template": {"spec": {"containers": [{"name": "coredns", "readinessProbe": {"periodSeconds": 1, "failureThreshold": 30}}]}}}}`
	return c.API().Patch(ctx, dnsDeployment, json.RawMessage(patch))
}
