package backup

import (
	"context"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/catalog/cni/bridge"
	"kkbundle.dev/kkbundle/internal/remote"
)

// What follows brings nodes that never stopped into line with an etcd that has gone back.

// Kubelets returns the observer that has a node forget what it has cached. A kubelet would not start a pod again that it has seen deleted.
func (r Rebuild) Kubelets() cluster.Observer {
	return cluster.Always("restart what has cached the old data", func(ctx context.Context, h *cluster.Host) error {
		p, err := r.Progress(ctx)
		if err == nil && p.Unbumped {
			r.Notef("this etcd is too old to raise its revision: restart every controller outside kube-system, and every other client that watches the API")
			err = r.Containers(h).RestartSystem(ctx, append(kubernetes.StaticPods(r.Cluster, h), cluster.HAProxy, cluster.KubeVIP)...)
		}
		if err != nil || h.IsControlPlane() { // Its kubelet has just been started.
			return err
		}
		return converge.RestartUnit(ctx, h.Conn, kubernetes.KubeletUnit)
	})
}

// Newcomer returns the observer of a node that joined after the backup. It registers again, and may be given another CIDR for its pods.
func (r Rebuild) Newcomer(_ context.Context, h *cluster.Host) (engine.Work, error) {
	if r.Backup == nil || slices.Contains(r.Backup.Nodes, h.Name) {
		return nil, nil
	}
	return engine.Do("remove its pods, since the backup is from before it joined", func(ctx context.Context) error {
		if err := systemd.Control(ctx, h.Conn.Run, "stop", kubernetes.KubeletUnit); err != nil {
			return err
		}
		if err := r.Containers(h).RemoveAll(ctx); err != nil || !r.State.Decisions.Plugin().Bridged {
			return err
		}
		// The plugin refuses a bridge that has an address of another CIDR, and makes one that is missing.
		_, _ = h.Conn.Run(ctx, remote.Command{Args: []string{"ip", "link", "delete", bridge.Link}})
		return nil
	}), nil
}

// Departed returns the observer of the backup's nodes that are not there. Those that have been deleted since go again.
// Those that are down keep their pods, except that cluster DNS does not wait five minutes for them.
func (r Rebuild) Departed(down []string) cluster.Observer {
	return cluster.Always("delete the nodes that have left since the backup", func(ctx context.Context, _ *cluster.Host) error {
		for _, name := range r.State.Removed {
			if err := (&Restore{Cluster: r.Cluster}).delete(ctx, name); err != nil {
				return err
			}
		}
		pods, err := r.API().DNSPods(ctx)
		for _, pod := range pods {
			if err == nil && slices.Contains(down, pod.Spec.NodeName) {
				err = r.API().Delete(ctx, pod.Path())
			}
		}
		return err
	})
}
