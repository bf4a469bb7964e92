package session

import (
	"context"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/manifest"
)

// PlanRestore settles the cluster as the backup has it, and makes the checks of an install.
func (s *Session) PlanRestore(ctx context.Context, b *backup.Backup) error {
	if !s.takeUp(b) {
		return nil
	}
	return s.Decide(ctx, preflight.WholeCluster, Choices{restoring: true})
}

// takeUp makes the backup's decisions the cluster's, unless its hosts have begun on this backup already. It reports false if they hold a cluster.
func (s *Session) takeUp(b *backup.Backup) bool {
	c := s.Cluster
	c.Salvaged = b.Files
	c.Notef("the backup was taken at %s, of Kubernetes %s with etcd %s", b.Created.Format(time.RFC3339), b.Decisions.KubernetesVersion, b.EtcdVersion)
	if c.State.RestoredFrom == b.ID {
		if !c.State.Restoring {
			c.Notef("these hosts were restored from this backup already, and keep their data: to go back to the backup again, give --in-place")
		}
		return true
	}
	fresh := true
	for _, h := range c.Hosts {
		// What 'init registry' and --prepare-only have done is in no one's way.
		if st := h.Facts.State; st.Cluster != nil && holdsData(st) {
			fresh = false
			s.found = append(s.found, preflight.Occupied(h))
		}
	}
	if !fresh {
		return false
	}
	// The id is not the old cluster's: a host of that which comes back must not pass for one of this.
	c.State = state.Cluster{
		ID: c.State.ID, Name: c.State.Name, RestoredFrom: b.ID, Restoring: true, ServesTime: c.State.ServesTime,
		Settled: true, Decisions: b.Decisions, Registry: b.Registry, Endpoint: b.Endpoint, Hardened: b.Hardened, Fixed: backup.Binding(b.Fixed),
	}
	c.State.Storage = storage(c)
	c.State.Encrypted = len(b.Encryption) > 0 && kubeadm.OwnEncryptionPath(s.File) == ""
	if members := s.File.HostsWithRole(manifest.RoleEtcd); b.Decisions.EtcdType == catalog.EtcdKubeKey && len(members) > 0 {
		c.State.InitialEtcdMembers = []string{members[0].NodeName()}
	}
	return true
}

func holdsData(st *state.State) bool { return hasStarted(st) || st.Cluster.Restoring }
