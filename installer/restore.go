package installer

import (
	"context"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/operation/reconfigure"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/fault"
)

// RestoreOptions are what Restore takes besides.
type RestoreOptions struct {
	ApplyOptions
	// Backup is the file that Backup wrote.
	Backup string
	// IdentityFiles or PassphraseFile open an encrypted one. A passphrase is otherwise asked for.
	IdentityFiles  []string
	PassphraseFile string
}

// Restore installs a cluster on fresh hosts, with the CAs and the objects of a backup.
func Restore(ctx context.Context, o RestoreOptions) error {
	b, err := backup.Open(ctx, o.Backup, backup.Keys{IdentityFiles: o.IdentityFiles, PassphraseFile: o.PassphraseFile, Prompt: o.Prompt})
	if err != nil {
		return err
	}
	defer b.Close()
	if err := suits(b, o); err != nil {
		return err
	}
	s, err := o.start(ctx, "restore")
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.PlanRestore(ctx, b); err != nil {
		return err
	}
	return handOver(ctx, s, o.KubeconfigOut, func() (*cluster.Steps, error) { return restoreSteps(ctx, s, o, b) })
}

// suits refuses a backup that no hosts could make a cluster of.
func suits(b *backup.Backup, o RestoreOptions) error {
	switch name := o.ClusterName(); {
	case b.Cluster != name:
		return fault.Unmet.Errorf("%s is a backup of the cluster %s, not of %s: give that cluster's backup, or set metadata.name to %[2]s", o.Backup, b.Cluster, name)
	case b.Decisions.EtcdType == catalog.EtcdExternal:
		return fault.Unmet.Errorf("%s is of a cluster with an external etcd, which kkbundle cannot restore: tar takes the snapshot and the CAs out of it", o.Backup)
	}
	return nil
}

// restoreSteps are an install's, with the backup's CAs and data put in place before kubeadm runs.
// Once the restore is finished, they are an install's alone.
func restoreSteps(ctx context.Context, s *session.Session, o RestoreOptions, b *backup.Backup) (*cluster.Steps, error) {
	c := s.Cluster
	if !c.State.Restoring {
		return installSteps(ctx, s, o.ApplyOptions)
	}
	p, err := loadComponents(ctx, s, o.ApplyOptions)
	if err != nil {
		return nil, err
	}
	members := c.EtcdHosts()
	firstMember := members[:min(len(members), 1)]
	isService := c.State.Decisions.EtcdType == catalog.EtcdKubeKey
	isSameFirst := len(members) > 0 && slices.Equal(c.State.InitialEtcdMembers, cluster.Names(firstMember))
	if isService && !isSameFirst {
		return nil, fault.Unmet.Errorf("the restore began with %v as etcd's first host: put that first in roleGroups.etcd, or delete the cluster and start again", c.State.InitialEtcdMembers)
	}
	restore := &backup.Restore{Cluster: c, Backup: b}

	l := &cluster.Steps{}
	prepared := p.prepareHosts(l)
	l.Add("etcd-files", members, cluster.Converge(p.etcd.Files))
	l.Add("restore-etcd", firstMember, restore.Data)
	etcdStart := l.Add("etcd-start", members, p.etcd.Start)
	runtimes := p.prepareNodes(l, prepared)
	quorum := l.Add("etcd", members, reconfigure.Etcd.Revertible(p.etcd.Member)).After(etcdStart).OneAtATime()
	l.Add("control-plane", c.ControlPlanes(), p.controlPlaneFiles())
	l.Add("restore-etcd", only(!isService, c.InitNode), restore.Data)
	l.Add("restore-pki", c.ControlPlanes(), restore.Shared)
	replaced := l.Add("etcd", kubernetes.Replaceable(c), p.k8s.Member).OneAtATime()
	settings := p.initialise(l, p.k8s.InitRestored, quorum, replaced)
	l.Add("restore-webhooks", p.initNode, p.k8s.ExemptFromWebhooks())
	l.Add("restore-nodes", p.initNode, restore.OldNodes)
	joined := p.join(l, settings)
	reported := l.Add("restore-kubelets", c.Nodes(), p.k8s.Reported())
	joined.joins = append(joined.joins, reported)
	postInstall := p.finish(l, joined)
	p.settleRegistry(l, prepared, runtimes)
	webhooks := l.Add("restore-webhooks-back", p.initNode, p.k8s.EndExemption()).After(postInstall)
	// An addon may wait for its volumes' data, which must not keep the restore unfinished.
	l.Add("restore-done", c.Hosts, restore.Finish).Needs(reported, webhooks)
	l.Add("addons-ready", p.initNode, p.addons.AddonsReady).After(postInstall)
	return l, nil
}
