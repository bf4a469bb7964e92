package backup

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/container"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/catalog/cni/bridge"
	"kkbundle.dev/kkbundle/internal/progress"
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
		if err != nil {
			return err
		}
		unbooked, err := r.unbooked(ctx, h)
		if err != nil || (h.IsControlPlane() && len(unbooked) == 0) { // Its kubelet has just been started.
			return err
		}
		if len(unbooked) > 0 {
			r.Notef("%s: restarting %s with an address from after the backup, which the network plugin would give out again", h.Name, progress.Count(len(unbooked), "pod"))
			if err = systemd.Control(ctx, h.Conn.Run, "stop", kubernetes.KubeletUnit); err == nil {
				err = r.Containers(h).StopSandboxes(ctx, unbooked)
			}
		}
		return errors.Join(err, converge.RestartUnit(ctx, h.Conn, kubernetes.KubeletUnit))
	})
}

// unbooked returns a node's sandboxes whose addresses the network plugin no longer knows of, such as all that a reboot has renewed.
func (r Rebuild) unbooked(ctx context.Context, h *cluster.Host) ([]container.Sandbox, error) {
	key := r.State.Decisions.Plugin().SandboxAnnotation
	if key == "" {
		return nil, nil
	}
	// A sandbox is booked before it runs, so in this order a new one is not taken for unbooked.
	running, err := r.Containers(h).Sandboxes(ctx)
	if err != nil {
		return nil, err
	}
	pods, err := r.API().Pods(ctx, kube.PodsPath(h.Name))
	return unbookedAmong(running, pods, key), err
}

// unbookedAmong leaves out the pods that the API does not have, which the kubelet ends by itself.
func unbookedAmong(running []container.Sandbox, pods []kube.Pod, key string) []container.Sandbox {
	return slices.DeleteFunc(running, func(s container.Sandbox) bool {
		i := slices.IndexFunc(pods, func(p kube.Pod) bool { return p.Metadata.UID == s.Pod })
		return i < 0 || pods[i].Spec.HostNetwork || pods[i].Metadata.Annotations[key] == s.ID
	})
}

// Newcomers returns the nodes that have joined since the backup, for the first time or again.
func (b *Backup) Newcomers(c *cluster.Cluster) (names []string) {
	for _, h := range c.Nodes() {
		joinedAt, _ := strconv.Atoi(h.Facts.State.Done[state.JoinedAt]) // The init node, and one that an earlier release joined, have none.
		if joinedAt > b.StateRevision || !slices.Contains(b.Nodes, h.Name) {
			names = append(names, h.Name)
		}
	}
	return names
}

// Newcomer is the observer of such a node. It may get another CIDR for its pods: a new one, or the one that it had before it left.
func (r Rebuild) Newcomer(_ context.Context, h *cluster.Host) (engine.Work, error) {
	if !slices.Contains(r.State.Rebuilding.Newcomers, h.Name) {
		return nil, nil
	}
	return engine.Do("remove its pods, since the backup is from before it joined", func(ctx context.Context) error {
		if err := systemd.Control(ctx, h.Conn.Run, "stop", kubernetes.KubeletUnit); err != nil {
			return err
		}
		// To a backup from before this restore, such as the one that undoes it, the node has now joined again.
		if err := state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{state.JoinedAt: strconv.Itoa(r.State.Revision + 1)}}); err != nil {
			return err
		}
		plugin := r.State.Decisions.Plugin()
		if err := r.Containers(h).RemoveAll(ctx); err != nil || !plugin.Bridged {
			return err
		}
		// The plugin refuses a bridge that has an address of another CIDR, and makes one that is missing.
		_, _ = h.Conn.Run(ctx, remote.Command{Args: []string{"ip", "link", "delete", bridge.Link}})
		_, err := h.Conn.Run(ctx, remote.Command{Args: []string{"rm", "-f", plugin.CIDRFile}})
		return err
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
