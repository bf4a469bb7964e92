package session

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/operation/upgrade"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/kubeversion"
)

// PlanRollback finds the backup from before the upgrade, decides what becomes of etcd's data, and makes the checks.
// Afterwards the cluster is as it will be at the end, but for its state's RollingBack. That is nil if the hosts record these versions already.
func (s *Session) PlanRollback(ctx context.Context) (*backup.Backup, error) {
	c := s.Cluster
	if !c.State.Settled || !slices.ContainsFunc(c.ControlPlanes(), (*cluster.Host).Joined) {
		return nil, fault.Unmet.Errorf("no control plane that could be reached has a cluster named %s%s", c.State.Name, s.ListFindings())
	}
	s.setAsideNewcomers()
	s.chooseInitNode(ctx)
	b, err := s.beforeUpgrade(ctx)
	if err != nil {
		return nil, err
	}
	reached := c.State.Reached()
	to := b.Decisions
	to.LocalStorage = reached.LocalStorage
	if c.State.RollingBack == nil && (c.State.Unfinished != nil || !reflect.DeepEqual(to, reached)) {
		c.State.RollingBack = &state.Rollback{To: to, Location: b.Location, WhyRestore: upgrade.WhyRestore(ctx, c, b.Header)}
		c.State.Revision++
	}
	s.noteRollback(ctx, b, reached)
	c.UpgradePath = catalog.PlanRollback(s.File, s.Bundle.Index(), reached, to)
	c.State.Decisions = to
	c.State.Unfinished = nil
	s.File.Spec.Kubernetes.Version = to.KubernetesVersion
	if err := s.Decide(ctx, preflight.WholeCluster, Choices{}); err != nil {
		return nil, err
	}
	s.refuseLeftBehind(ctx)
	return b, s.Interrupted(ctx)
}

// beforeUpgrade returns the newest backup from before an upgrade whose versions the bundle has. A run that went on with
// an upgrade may have saved a later one. If the bundle has none's, it is that of the last upgrade, for the checks to say what is lacking.
func (s *Session) beforeUpgrade(ctx context.Context) (*backup.Backup, error) {
	c := s.Cluster
	all, err := backup.OnHosts(ctx, c)
	if err != nil {
		return nil, err
	}
	var last *backup.Backup
	var passed string
	for _, stored := range all {
		if stored.Before != backup.BeforeUpgrade {
			continue
		}
		if begun := c.State.RollingBack; begun != nil && path.Base(begun.Location) != path.Base(stored.Path) {
			continue
		}
		b, err := backup.OpenAt(ctx, c, stored.Location(), backup.Keys{})
		if err == nil {
			err = b.IsOf(ctx, c)
		}
		switch {
		case err != nil:
			cause, _, _ := strings.Cut(err.Error(), "\n")
			passed += "\n  passed over: " + cause
		case catalog.Holds(s.Bundle.Index(), b.Decisions):
			return b, nil
		case last == nil && (c.State.Unfinished != nil || !reflect.DeepEqual(b.Decisions, c.State.Decisions)):
			last = b
		}
	}
	if last == nil {
		return nil, cmp.Or(s.Interrupted(ctx), fault.Unmet.Errorf("there is no upgrade to roll back with this bundle: no control plane has a backup of its versions as %s/etcd-VERSION-before-upgrade-TIME.tar.gz%s%s",
			c.Spec.Etcd.BackupDir, passed, s.ListFindings()))
	}
	return last, nil
}

// noteRollback says what becomes of etcd's data and, if that goes back, begins a new generation of it.
func (s *Session) noteRollback(ctx context.Context, b *backup.Backup, reached catalog.Decisions) {
	c := s.Cluster
	rollback := c.State.RollingBack
	if rollback == nil {
		c.Notef("the cluster has the versions from before its last upgrade")
		return
	}
	c.Notef("Kubernetes goes back from %s to %s, and all else to the versions from before the upgrade of %s", reached.KubernetesVersion, b.Decisions.KubernetesVersion, b.Created.Format(time.RFC3339))
	switch {
	case rollback.WhyRestore == "":
		c.Notef("etcd's data stays as it is, and nothing in it is lost. To take that back too, afterwards run: kkbundle restore --in-place %s", b.Location)
	case c.State.Decisions.EtcdType == catalog.EtcdExternal:
		s.refuse(preflight.CheckUpgrade, fmt.Errorf("etcd's data would have to go back, since %s, and etcd is external", rollback.WhyRestore),
			"finish the upgrade; or delete the cluster, restore etcd from the snapshot in "+b.Location+" with your own tools, and install the old bundle")
	default:
		members, _ := etcd.AdminOf(c).Members(ctx) // None may answer.
		s.refuseUnreachedMembers(members)
		s.beginRebuild(b, members, backup.BeforeRollback)
		c.Notef("etcd's data goes back to the backup from before the upgrade, since %s. That is of %s: all that was changed since is lost, "+
			"and the pods that were started since are replaced at once. Volumes and images stay as they are", rollback.WhyRestore, b.Age(c.InitNode))
		c.Notef("the data that is replaced is kept %s", backup.Rebuild{Cluster: c}.Kept())
	}
}

// refuseLeftBehind refuses a node that would stay newer than the control plane.
func (s *Session) refuseLeftBehind(ctx context.Context) {
	c := s.Cluster
	if !c.Up() {
		return
	}
	nodes, _ := c.API().Nodes(ctx) // Decide has reported a failure.
	for _, node := range nodes {
		isNewer := kubeversion.CompareComponents(node.Status.NodeInfo.KubeletVersion, c.State.Decisions.KubernetesVersion) > 0
		if name := node.Metadata.Name; isNewer && s.File.Host(name) == nil {
			s.refuse(preflight.CheckUpgrade, fmt.Errorf("the node %s is not in the Cluster file, and would be left behind", name), "put it in the file, or remove it with 'kkbundle delete node'")
		}
	}
}
