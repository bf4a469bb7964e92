package addons

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// ownYAML observes one of kkbundle's own workloads.
func (d *Deployer) ownYAML(ctx context.Context, h *cluster.Host, w workloads.Workload, applied appliedState) (engine.Work, error) {
	content := w.YAML
	if w.Phase == workloads.PhaseDNS { // Each release's kubeadm writes its own Corefile.
		content = append([]byte(d.State.Decisions.KubernetesVersion), content...)
	}
	sum := converge.Hash(content)
	work, settled, err := d.settledYAML(ctx, w, sum, applied, func() (bool, error) { return d.allAwaitedExist(ctx, w.Wait) })
	if !settled {
		was := applied.of(w.Name)
		work = engine.Do("apply "+w.Name, func(ctx context.Context) error {
			if err := d.applyOwn(ctx, h, w, was != "" && was != sum); err != nil {
				return err
			}
			return d.writeState(ctx, w.Name, sum)
		})
	}
	if w.Phase == workloads.PhaseDNS {
		work = d.guardDNS(ctx, w, work, applied)
	} else if w.Phase >= workloads.PhaseExtras && !w.IsPrelude() {
		work = d.describing(work, applied, w.Name, about{Name: w.Name, Objects: w.Wait, Unawaited: w.When == workloads.Never})
	}
	return work, err
}

// settledYAML reports whether YAML need not be applied, and returns what is to be done instead.
func (d *Deployer) settledYAML(ctx context.Context, w workloads.Workload, sum string, applied appliedState, isWhole func() (bool, error)) (_ engine.Work, settled bool, _ error) {
	key := applied.keyOf(w)
	if applied.of(key) == sum {
		whole, err := isWhole()
		return nil, whole, err
	}
	if d.mayBeInherited(w, applied) {
		// kubectl fails if an object is missing, or its kind is.
		if _, err := d.api().Kubectl(ctx, w.YAML, "get", "--output=name", "-f", "-"); err == nil {
			return d.keep(w, key, sum), true, nil
		}
	}
	return nil, false, nil
}

// allAwaitedExist is allExist for the kinds that can be waited for.
func (d *Deployer) allAwaitedExist(ctx context.Context, objects []workloads.Object) (bool, error) {
	for _, o := range slices.DeleteFunc(slices.Clone(objects), workloads.Object.MayEnd) {
		if exists, err := d.api().Exists(ctx, o.Path()); err != nil || !exists {
			return false, err
		}
	}
	return true, nil
}

func (d *Deployer) applyOwn(ctx context.Context, h *cluster.Host, w workloads.Workload, hasChanged bool) error {
	if w.Path != "" {
		if err := d.put(ctx, h, converge.File{Path: w.Path, Content: w.YAML, Mode: 0o600}); err != nil {
			return err
		}
	}
	if w.NeedsEtcdSecret {
		if err := d.applyEtcdSecret(ctx, h); err != nil {
			return err
		}
	}
	if err := d.apply(ctx, w); err != nil || !hasChanged {
		return err
	}
	for _, o := range w.Restart {
		if _, err := d.api().Kubectl(ctx, nil, "--namespace", o.Namespace, "rollout", "restart", o.String()); err != nil {
			return err
		}
	}
	return nil
}

func (d *Deployer) apply(ctx context.Context, w workloads.Workload) error {
	apply := d.api().Apply
	if w.Definitions {
		apply = d.api().ApplyDefinitions
	}
	return engine.Explain(apply(ctx, w.YAML), nil, "correct what the API server refused in "+w.Name+", then run the same command again")
}

// applyEtcdSecret gives KubeSphere's monitoring the API server's own way into etcd.
func (d *Deployer) applyEtcdSecret(ctx context.Context, h *cluster.Host) error {
	const pki = cluster.KubeDir + "/pki/"
	access := cmp.Or(etcd.AccessOf(d.Cluster), &kubeadm.ExternalEtcd{
		CAFile: pki + "etcd/ca.crt", CertFile: pki + "etcd/healthcheck-client.crt", KeyFile: pki + "etcd/healthcheck-client.key",
	})
	files, err := converge.Read(ctx, h.Conn, access.CAFile, access.CertFile, access.KeyFile)
	secret, encodeErr := workloads.EtcdClientSecret(files[access.CAFile], files[access.CertFile], files[access.KeyFile])
	if err = errors.Join(err, encodeErr); err == nil {
		err = d.api().Apply(ctx, secret)
	}
	return err
}

// addonYAML observes an addon's YAML, or the namespaces and CRDs that come before it.
func (d *Deployer) addonYAML(ctx context.Context, w workloads.Workload, applied appliedState) (engine.Work, error) {
	key := applied.keyOf(w)
	sum := converge.Hash(w.YAML)
	was := applied.before(key, sum)
	retarget := d.retargetFor(ctx, w, was, applied.of(key) != sum)
	objects, err := kubeyaml.Parse(w.YAML)
	if err = cmp.Or(err, retarget.Apply(objects)); err != nil {
		return nil, err
	}
	next := d.describe(w, was, retarget, objects)
	next.Objects = w.Wait
	next.Applied = union(was.Applied, kube.RefsOf(objects, "default"))
	work, settled, err := d.settledYAML(ctx, w, sum, applied, func() (bool, error) { return d.allExist(ctx, kube.RefsOf(objects, "default")) })
	switch {
	case err != nil:
		return nil, err
	case settled && w.IsPrelude():
		return work, nil
	case settled && !d.isStale(was, retarget, objects):
		return d.describing(work, applied, key, next), nil
	}
	if w.YAML, err = objects.Marshal(); err != nil {
		return nil, err
	}
	if err := d.refuseReplaced(w, was, sum); err != nil {
		return nil, err
	}
	d.hideSecrets(objects)
	work = engine.Do("apply "+w.Name, func(ctx context.Context) error {
		if w.IsPrelude() {
			if err := d.apply(ctx, w); err != nil {
				return err
			}
			return d.writeState(ctx, key, sum)
		}
		if err := d.beginYAML(ctx, w, key, sum, applied, &next); err != nil {
			return err
		}
		if err := d.deleteChangedJobs(ctx, objects, false); err != nil {
			return err
		}
		if err := d.apply(ctx, w); err != nil {
			return d.rollBack(ctx, w, err)
		}
		return cmp.Or(d.pullSecretsBeside(ctx, w.Wait), d.record(ctx, key, sum, next))
	})
	work[0].Details, err = d.previewYAML(ctx, w, objects, was)
	return work, err
}

func isJob(o kubeyaml.Node) bool {
	return o.Kind() == "Job" && o.Get("apiVersion").Text() == "batch/v1"
}

// deleteChangedJobs makes way for the Jobs among the objects, whose pods cannot be changed in place. One that still runs stays, unless told.
func (d *Deployer) deleteChangedJobs(ctx context.Context, objects kubeyaml.Objects, evenRunning bool) error {
	resources := d.api().Resources()
	for _, o := range slices.DeleteFunc(slices.Clone(objects), func(o kubeyaml.Node) bool { return !isJob(o) }) {
		var live struct {
			Metadata kube.Metadata
			Status   struct{ Active int }
		}
		ref := kube.RefOf(o, "default")
		found, err := resources.Find(ctx, ref, &live)
		was := live.Metadata.Annotations[kube.LastApplied]
		if mayGo := evenRunning || live.Status.Active == 0; found && mayGo && was != "" && differs(was, o) {
			err = resources.Delete(ctx, ref)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// union returns the objects of both lists. One that is in both is named as the later list has it.
func union(earlier, later []kube.Ref) []kube.Ref {
	return append(without(earlier, later), later...)
}

func without(refs, unwanted []kube.Ref) []kube.Ref {
	return slices.DeleteFunc(slices.Clone(refs), func(ref kube.Ref) bool { return slices.ContainsFunc(unwanted, ref.Is) })
}
