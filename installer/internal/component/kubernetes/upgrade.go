package kubernetes

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/remote"
)

// UpgradedKey records what kubeadm has last upgraded a control plane to. Its pods show only that kubeadm began.
const UpgradedKey = "kubeadm/upgrade"

// Release describes all that kubeadm's upgrade changes on a control plane.
func Release(d catalog.Decisions) string {
	return strings.TrimSpace(d.KubernetesVersion + " " + d.Images[catalog.CoreDNS] + " " + d.Images[catalog.Etcd])
}

var upgradeProc = remote.NewProc("control.upgrade", func(ctx context.Context, args []string, _ io.Reader) (struct{}, error) {
	_, err := remote.Exec(ctx, remote.Command{Args: append([]string{KubeadmPath, "upgrade"}, args...), Timeout: 30 * time.Minute, Survive: true})
	return struct{}{}, errors.Join(err, syncFiles())
})

// KubeadmBinary describes kubeadm alone, which an upgrade needs before the other binaries.
func (c *Component) KubeadmBinary(_ context.Context, h *cluster.Host) (converge.Set, error) {
	set := converge.Set{Part: state.PartKubernetes, Files: []converge.File{c.Binary(artifact.Kubeadm, h, KubeadmPath)}}
	if h.IsControlPlane() {
		set.Files = append(set.Files, files(kubeadm.ControlPlaneFiles(c.Input))...)
	}
	return set, nil
}

// OtherBinaries is Binaries without kubeadm.
func (c *Component) OtherBinaries(ctx context.Context, h *cluster.Host) (converge.Set, error) {
	set, err := c.Binaries(ctx, h)
	set.Files = slices.DeleteFunc(set.Files, func(f converge.File) bool { return f.Path == KubeadmPath })
	return set, err
}

func (c *Component) isUpgraded(h *cluster.Host) bool {
	return h.Facts.State.Done[UpgradedKey] == Release(c.State.Decisions)
}

// Upgrade observes that a control plane is at this release. The init node must come first.
//
// Its pods are replaced before "kubeadm upgrade" runs, which then finds them as it wants them and does the rest.
// Left to kubeadm they take minutes, since it lets each old one be killed by the clock, and follows each new one through the API.
func (c *Component) Upgrade(ctx context.Context, h *cluster.Host) (work engine.Work, _ error) {
	if c.isUpgraded(h) {
		if h.API().Ready(ctx) != nil {
			work.Add("wait for the API server", func(ctx context.Context) error { return c.AwaitAPI(ctx, h) })
		}
		return work, nil
	}
	version := c.State.Decisions.KubernetesVersion
	config, err := c.Config(h)
	if err != nil {
		return nil, err
	}
	var oneKubeadm sync.Mutex
	run := func(args ...string) func(context.Context) error {
		return func(ctx context.Context) error {
			oneKubeadm.Lock()
			defer oneKubeadm.Unlock()
			return c.runWith(ctx, h, config, args...)
		}
	}
	// Only a pod that starts anew reads its certificates, so they are renewed only when all of them will.
	apiServer := StaticPod{c.Cluster, h, "kube-apiserver"}
	if have, err := converge.Read(ctx, h.Conn, apiServer.Path()); err != nil {
		return nil, err
	} else if !bytes.Contains(have[apiServer.Path()], []byte(":"+version+"\n")) {
		work.Add("renew the certificates", run(append(only(c.Traits.AlphaCerts, "alpha"), "certs", "renew", "all")...))
		for _, name := range AdminConfReaders(c.Cluster) {
			work.Add("restart "+name, StaticPod{c.Cluster, h, name}.Restart)
		}
	}
	for _, together := range [][]string{{"etcd"}, {"kube-apiserver"}, {"kube-controller-manager", "kube-scheduler"}} {
		if !slices.Contains(StaticPods(c.Cluster, h), together[0]) {
			continue
		}
		work.Add("upgrade "+strings.Join(together, " and "), func(ctx context.Context) error {
			var group errgroup.Group
			for _, name := range together {
				write := run(initPhase(ManifestPhase(name)...)...)
				group.Go(func() error { return c.upgradePod(ctx, StaticPod{c.Cluster, h, name}, write) })
			}
			return group.Wait()
		})
	}
	// kubeadm's own preflight would pull images by names of its own, and wants a node that takes pods.
	args := []string{"node", "--skip-phases=preflight"}
	if h == c.InitNode && !slices.ContainsFunc(c.ControlPlanes(), c.isUpgraded) {
		work.Add("give the cluster kubeadm's and the kubelets' settings for "+version, run(initPhase("upload-config", "all")...))
		args = append([]string{"apply", version, "--yes", "--ignore-preflight-errors=all"}, only(c.Traits.UpgradePhases, "--skip-phases=preflight")...)
	}
	work.Add("run kubeadm upgrade "+args[0], func(ctx context.Context) error {
		if err := c.awaitMirror(ctx, h, "kube-apiserver"); err != nil {
			return err
		}
		if _, err := upgradeProc.Call(ctx, h.Conn, append(args, "--etcd-upgrade=false", "--certificate-renewal=false")); err != nil {
			return c.Explain(ctx, h, err)
		}
		if err := putManifest(ctx, h, kubeadm.ConfigPath, config); err != nil {
			return err
		}
		if err := c.AwaitAPI(ctx, h); err != nil {
			return err
		}
		return state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{UpgradedKey: Release(c.State.Decisions)}})
	})
	return work, nil
}

func only(condition bool, args ...string) []string {
	if condition {
		return args
	}
	return nil
}

// RestoreAddons puts back what kkbundle had changed in CoreDNS and kube-proxy, which kubeadm's upgrade has replaced.
func (c *Component) RestoreAddons(ctx context.Context) error {
	work, err := c.Proxy(ctx, c.InitNode)
	if err == nil {
		err = work.Apply(ctx)
	}
	if err != nil {
		return err
	}
	return c.hastenDNS(ctx)
}

// PrepareKubelet brings the kubelet's configuration to this release. It takes effect when the kubelet restarts.
func (c *Component) PrepareKubelet(ctx context.Context, h *cluster.Host) error {
	if c.State.Decisions.CRIDockerd() {
		if err := c.leaveDockershim(ctx, h); err != nil {
			return err
		}
	}
	if !h.IsControlPlane() { // There it was part of the control plane's upgrade.
		if _, err := upgradeProc.Call(ctx, h.Conn, []string{"node", "--skip-phases=preflight"}); err != nil {
			return c.Explain(ctx, h, err)
		}
	}
	have, err := converge.Read(ctx, h.Conn, kubeadm.FlagsPath)
	if err != nil || have[kubeadm.FlagsPath] == nil {
		return err
	}
	return converge.Apply(ctx, h.Conn, converge.Set{Part: state.PartKubernetes, Files: []converge.File{
		{Path: kubeadm.FlagsPath, Content: kubeadm.ReviseFlags(c.Input, have[kubeadm.FlagsPath]), Restart: []string{KubeletUnit}},
	}})
}

// leaveDockershim corrects the annotation from which kubeadm learns a node's runtime.
func (c *Component) leaveDockershim(ctx context.Context, h *cluster.Host) error {
	node, err := c.API().Node(ctx, h.Name)
	if err != nil || node == nil || !strings.Contains(node.Metadata.Annotations[socketAnnotation], "dockershim") {
		return err
	}
	annotations := kube.Object{socketAnnotation: kubeadm.CRISocket(c.File, c.State.Decisions)}
	return c.API().Patch(ctx, kube.NodePath(h.Name), kube.Object{"metadata": kube.Object{"annotations": annotations}})
}
