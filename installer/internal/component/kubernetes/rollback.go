package kubernetes

import (
	"context"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog"
)

// podRoles has the image of each static pod.
var podRoles = map[string]catalog.Role{
	"etcd": catalog.Etcd, "kube-apiserver": catalog.APIServer, "kube-controller-manager": catalog.ControllerManager, "kube-scheduler": catalog.Scheduler,
}

// otherPods returns a control plane's static pods that are not of this release, in the order of going back:
// no controller may be newer than its API server. https://kubernetes.io/releases/version-skew-policy/
func (c *Component) otherPods(ctx context.Context, h *cluster.Host) (pods []StaticPod) {
	for _, name := range []string{"kube-controller-manager", "kube-scheduler", "etcd", "kube-apiserver"} {
		pod := StaticPod{c.Cluster, h, name}
		// A manifest that cannot be read is written again.
		if container, _ := pod.Container(ctx); slices.Contains(StaticPods(c.Cluster, h), name) && container.Get("image").Text() != c.Image(podRoles[name]) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// RollBack returns the observer that takes a control plane's pods back to this release. On a host that is halted, it only writes their manifests.
func (c *Component) RollBack(halted bool) cluster.Observer {
	return func(ctx context.Context, h *cluster.Host) (work engine.Work, _ error) {
		config, err := c.Config(h)
		if err != nil || !h.IsControlPlane() {
			return nil, err
		}
		for _, pod := range c.otherPods(ctx, h) {
			write := func(ctx context.Context) error {
				return c.runWith(ctx, h, config, initPhase(ManifestPhase(pod.Name)...)...)
			}
			work.Add("roll "+pod.Name+" back", func(ctx context.Context) error {
				if halted {
					return write(ctx)
				}
				return c.upgradePod(ctx, pod, write)
			})
		}
		files, err := converge.Observe(ctx, h.Conn, converge.Set{Part: state.PartKubernetes, Files: []converge.File{{Path: kubeadm.ConfigPath, Content: config, Mode: 0o600}}})
		work = append(work, files...)
		if done := h.Facts.State.Done[UpgradedKey]; done != "" && done != Release(c.State.Decisions) {
			work.Add("forget the upgrade, so that it can be done again", func(ctx context.Context) error {
				return state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{UpgradedKey: ""}})
			})
		}
		return work, err
	}
}

// AwaitMirrors returns the observer that waits until the API shows a control plane's pods as they now are. A kubelet that could
// not report a new pod, since its API server was away, takes over a minute to try again; until then the old one passes for ready.
func (c *Component) AwaitMirrors() cluster.Observer {
	return cluster.Always("wait for the kubelet to report the old pods", func(ctx context.Context, h *cluster.Host) error {
		for _, name := range StaticPods(c.Cluster, h) {
			if err := c.awaitMirror(ctx, h, name); err != nil {
				return err
			}
		}
		return nil
	})
}

// RollBackObjects returns the observer that gives the cluster this release's settings for kubeadm and the kubelets, and its kube-proxy and CoreDNS.
// It does not wait for their pods: a node that the upgrade has broken would hold those up.
func (c *Component) RollBackObjects() cluster.Observer {
	return cluster.Always("roll back kubeadm's settings, kube-proxy and CoreDNS", func(ctx context.Context, h *cluster.Host) error {
		config, err := c.Config(h)
		phases := [][]string{{"upload-config", "all"}}
		if !c.Spec.Kubernetes.DisableKubeProxy {
			phases = append(phases, []string{"addon", "kube-proxy"})
		}
		for _, phase := range phases {
			if err == nil {
				err = c.runWith(ctx, h, config, initPhase(phase...)...)
			}
		}
		if err == nil {
			// kubeadm's own phase refuses a CoreDNS that is newer than those it knows: https://github.com/coredns/corefile-migration/blob/v1.0.25/migration/migrate.go
			containers := []kube.Object{{"name": "coredns", "image": c.Image(catalog.CoreDNS)}}
			err = c.API().Patch(ctx, dnsDeployment, kube.Object{"spec": kube.Object{"template": kube.Object{"spec": kube.Object{"containers": containers}}}})
		}
		if err != nil {
			return err
		}
		return c.RestoreAddons(ctx)
	})
}
