package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/ui"
	"kkbundle.dev/kkbundle/internal/kubeversion"
)

// Restore brings one cluster back from one backup.
type Restore struct {
	*cluster.Cluster
	Backup *Backup

	tool []byte
}

// hostBoundFields begin the fields that are fixed only for as long as the hosts stay.
var hostBoundFields = []string{
	"controlPlaneEndpoint.", "kubernetes.containerRuntimeEndpoint", "kubernetes.kubeletArgs", "kubernetes.kubeletConfiguration cgroupDriver",
	"registry.type", "registry.registryDataDir",
}

// Binding returns those of a cluster's fixed settings that its objects depend on, and that therefore bind fresh hosts too.
func Binding(fixed map[string]string) map[string]string {
	binding := maps.Clone(fixed)
	maps.DeleteFunc(binding, func(field, _ string) bool {
		return slices.ContainsFunc(hostBoundFields, func(prefix string) bool { return strings.HasPrefix(field, prefix) })
	})
	return binding
}

// Shared observes the files that all control planes have in common, on one that has not joined.
func (r *Restore) Shared(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	if h.Joined() {
		return nil, nil
	}
	set := converge.Set{Part: state.PartKubernetes}
	add := func(path string, content []byte) {
		set.Files = append(set.Files, converge.File{Path: path, Content: content, Mode: 0o600, Why: "from the backup"})
	}
	// A backup never chooses where this is written.
	keys := cmp.Or(kubeadm.OwnEncryptionPath(r.File), kubeadm.EncryptionPath)
	for _, path := range r.Backup.sharedFiles() {
		if path != keys || len(r.Backup.Encryption) == 0 {
			add(path, r.Backup.Files[path])
		}
	}
	if len(r.Backup.Encryption) > 0 {
		add(keys, r.Backup.Encryption)
	}
	return converge.Observe(ctx, h.Conn, set)
}

// Finish observes that a host no longer records the restore as under way.
func (r *Restore) Finish(_ context.Context, h *cluster.Host) (engine.Work, error) {
	finished := r.State
	finished.Restoring = false
	return engine.Do("record that the restore has finished", func(ctx context.Context) error {
		return state.Record(ctx, h.Conn, state.Entry{Cluster: &finished})
	}), nil
}

const mirrorAnnotation = "kubernetes.io/config.mirror"

func (r *Restore) isGone(name string) bool {
	h := r.Host(name)
	return h == nil || !h.Spec.IsNode()
}

// OldNodes observes the snapshot's nodes. One whose name is in the file stays, with
// its labels, its pods and their CIDR, for the new host to take over. The others are deleted.
func (r *Restore) OldNodes(context.Context, *cluster.Host) (engine.Work, error) {
	what := "prepare the backup's nodes for their new hosts"
	if gone := slices.DeleteFunc(slices.Clone(r.Backup.Nodes), func(name string) bool { return !r.isGone(name) }); len(gone) > 0 {
		what += ", and delete those that are not in the file, with their pods: " + ui.HostList(gone)
	}
	return engine.Do(what, func(ctx context.Context) error {
		nodes, err := r.API().Nodes(ctx)
		for _, node := range nodes {
			switch name := node.Metadata.Name; {
			case err != nil:
			case r.isGone(name):
				err = r.delete(ctx, name)
			case r.Host(name) == r.InitNode || r.Host(name).Facts.State.Membership == "":
				err = r.demote(ctx, node)
			}
		}
		return err
	}), nil
}

// delete does not leave the pods to the garbage collector, which would keep their controllers waiting for a minute.
func (r *Restore) delete(ctx context.Context, name string) error {
	if err := r.API().Delete(ctx, kube.NodePath(name)); err != nil {
		return err
	}
	return r.deletePods(ctx, name, func(kube.Pod) bool { return true })
}

// demote takes from a node what shows the old host as a control plane. kubeadm finds etcd's members by
// their mirror pods, which a kubelet makes again; and a join that was cut short is known by the missing label.
func (r *Restore) demote(ctx context.Context, node kube.Node) error {
	if !node.IsControlPlane() {
		return nil
	}
	err := r.deletePods(ctx, node.Metadata.Name, func(pod kube.Pod) bool { return pod.Metadata.Annotations[mirrorAnnotation] != "" })
	if err != nil || node.Metadata.Name == r.InitNode.Name {
		return err
	}
	labels := kube.Object{kubeversion.TaintControlPlane: nil, kubeversion.TaintMaster: nil, "node.kubernetes.io/exclude-from-external-load-balancers": nil}
	return r.API().Patch(ctx, kube.NodePath(node.Metadata.Name), kube.Object{"metadata": kube.Object{"labels": labels}})
}

func (r *Restore) deletePods(ctx context.Context, node string, which func(kube.Pod) bool) error {
	pods, err := r.API().Pods(ctx, kube.PodsPath(node))
	for _, pod := range pods {
		if err == nil && which(pod) { // No kubelet is there to confirm its end.
			err = r.API().Delete(ctx, pod.Path()+"?gracePeriodSeconds=0")
		}
	}
	return err
}
