package move

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
)

// Endpoint observes the ConfigMaps that have the API's endpoint, where that is an address and has changed.
func (m Move) Endpoint(context.Context, *cluster.Host) (engine.Work, error) {
	to, err := netip.ParseAddrPort(m.Cluster.Endpoint())
	i := slices.IndexFunc(m.Shared, func(c state.Readdress) bool { return c.To == to.Addr() })
	if isAddress := err == nil; !isAddress || i < 0 {
		return nil, nil
	}
	from := netip.AddrPortFrom(m.Shared[i].From, to.Port())
	return engine.Do("give kubeadm and kube-proxy the new endpoint", func(ctx context.Context) error {
		for _, path := range []string{
			kube.SystemPath("configmaps", "kubeadm-config"), kube.SystemPath("configmaps", "kube-proxy"), kube.CorePath("kube-public", "configmaps", "cluster-info"),
		} {
			var object kube.ConfigMap
			found, err := m.API().Find(ctx, path, &object)
			for key, text := range object.Data {
				object.Data[key] = strings.ReplaceAll(text, from.String(), to.String())
			}
			if found {
				err = m.API().Patch(ctx, path, kube.ConfigMap{Data: object.Data})
			}
			if err != nil {
				return err
			}
		}
		return nil
	}), nil
}

// addressedPod is as much of a pod as shows whether it has its node's address.
type addressedPod struct {
	Metadata kube.Metadata
	Spec     struct {
		HostNetwork                bool
		InitContainers, Containers []struct {
			Env []struct {
				ValueFrom struct{ FieldRef struct{ FieldPath string } }
			}
		}
	}
}

func (p addressedPod) hasHostAddress() bool {
	for _, container := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		for _, variable := range container.Env {
			if strings.HasPrefix(variable.ValueFrom.FieldRef.FieldPath, "status.hostIP") {
				return true
			}
		}
	}
	return p.Spec.HostNetwork
}

// isReplaced reports whether a controller would make the pod again, and at no cost: a Job's would begin its work anew.
func (p addressedPod) isReplaced() bool {
	return slices.ContainsFunc(p.Metadata.OwnerReferences, func(o kube.Owner) bool { return o.Controller && o.Kind != "Job" })
}

// Forget returns the observer that has the network plugin forget a node's old address.
func (m Move) Forget() cluster.Observer {
	keys := m.State.Decisions.Plugin().NodeAddresses
	if len(keys) == 0 {
		return cluster.Sequence()
	}
	return cluster.Always("have the network plugin forget the node's old address", func(ctx context.Context, h *cluster.Host) error {
		annotations := kube.Object{}
		for _, key := range keys {
			annotations[key] = nil
		}
		return m.API().Patch(ctx, kube.NodePath(h.Name), kube.Object{"metadata": kube.Object{"annotations": annotations}})
	})
}

// Pods returns the observer that replaces the pods which learnt their node's address when they started, such as kube-proxy's and the network plugin's.
// For a static pod that renews only its mirror, whose status would keep the old address.
func (m Move) Pods() cluster.Observer {
	return cluster.Always("replace the pods that have the node's old address", func(ctx context.Context, h *cluster.Host) error {
		pods, err := kube.Items[addressedPod](ctx, m.API(), kube.PodsPath(h.Name))
		for _, pod := range pods {
			switch meta := pod.Metadata; {
			case err != nil || !pod.hasHostAddress():
			case pod.isReplaced():
				err = m.API().Delete(ctx, kube.CorePath(meta.Namespace, "pods", meta.Name))
			default:
				m.Notef("the pod %s/%s may still have the old address of %s, and nothing would start it again: replace it yourself", meta.Namespace, meta.Name, h.Name)
			}
		}
		return err
	})
}
