package upgrade

import (
	"context"
	"fmt"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/runtime"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/kubeversion"
)

const kubeletLimit = 4 * time.Minute

// node observes one node's runtime and kubelet. It is drained if either changes, and takes pods again only once it is healthy.
func (v *Version) node(ctx context.Context, h *cluster.Host) (work engine.Work, _ error) {
	var node kube.Node
	if err := v.API().Get(ctx, kube.NodePath(h.Name), &node); err != nil {
		return nil, err
	}
	runtime, err := runtime.Daemons(v.Cluster)(ctx, h)
	if err != nil {
		return nil, err
	}
	binaries, err := cluster.Sequence(cluster.Converge(v.kube.OtherBinaries), cluster.Converge(v.addons.LoadBalancerPod))(ctx, h)
	if err != nil {
		return nil, err
	}
	behind := v.isOther(node) != nil
	restarts := behind || len(runtime) > 0
	drains := v.Drainer != nil && restarts
	if drains {
		if _, err := v.Drainer.Check(ctx, h.Name); err != nil {
			return nil, err
		}
		work.Add("drain the node", func(ctx context.Context) error { return v.Drainer.Drain(ctx, h.Name) })
	}
	work = append(work, runtime...)
	if behind {
		work.Add("upgrade the kubelet's configuration", func(ctx context.Context) error { return v.kube.PrepareKubelet(ctx, h) })
	}
	work = append(work, binaries...)
	if len(work) > 0 || kube.Cordoned(node) || kubernetes.CheckNode(ctx, v.Cluster, h) != nil {
		work.Add("wait for the node, its system pods and cluster DNS to work", func(ctx context.Context) error { return v.await(ctx, h) })
	}
	if drains || kube.Cordoned(node) {
		work.Add("let the node take pods again", func(ctx context.Context) error { return kube.Uncordon(ctx, v.API(), h.Name) })
	}
	return work, nil
}

// isOther returns an error if a node's kubelet has not come as far as this version.
func (v *Version) isOther(node kube.Node) error {
	is := node.Status.NodeInfo.KubeletVersion
	if order := kubeversion.CompareComponents(is, v.State.Decisions.KubernetesVersion); order < 0 || (order > 0 && v.back) {
		return fmt.Errorf("the node still reports the kubelet %s", is)
	}
	return nil
}

// await first waits to hear from the new kubelet: until then the node's status is the old one's.
func (v *Version) await(ctx context.Context, h *cluster.Host) error {
	if err := v.kube.AwaitKubelet(ctx, h, true); err != nil {
		return err
	}
	err := engine.Until(ctx, kubeletLimit, 500*time.Millisecond, func() error {
		var node kube.Node
		if err := v.API().Get(ctx, kube.NodePath(h.Name), &node); err != nil {
			return err
		}
		return v.isOther(node)
	})
	if err != nil {
		return converge.ExplainUnit(ctx, h.Conn, kubernetes.KubeletUnit, err)
	}
	if !h.IsControlPlane() {
		return kubernetes.AwaitNode(ctx, v.Cluster, h)
	}
	// A new kubelet may restart the static pods, and the next control plane must not lose its etcd while this one's is away.
	if err := kubernetes.AwaitMirrors(ctx, v.Cluster, h); err != nil {
		return err
	}
	if err := v.kube.AwaitAPI(ctx, h); err != nil {
		return err
	}
	if err := kubernetes.AwaitNode(ctx, v.Cluster, h); err != nil || v.State.Decisions.EtcdType != catalog.EtcdKubeadm {
		return err
	}
	return v.kube.Explain(ctx, h, etcd.AdminOf(v.Cluster).AwaitHealthy(ctx))
}
