package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/fault"
)

// PlanRestoreInPlace makes the cluster the one that is left, and chooses the backup: that at a location or, with none, the newest good one on the hosts.
// The backup is nil if a check has failed, or if a run that was cut off has put it on every member already. The caller must close it.
func (s *Session) PlanRestoreInPlace(ctx context.Context, location string, keys backup.Keys) (*backup.Backup, error) {
	c := s.Cluster
	switch {
	case c.State.Decisions.EtcdType == catalog.EtcdExternal:
		return nil, fault.Unmet.Errorf("cluster %s has an external etcd, which kkbundle cannot restore: tar takes the snapshot out of a backup", c.State.Name)
	case c.State.Restoring:
		return nil, fault.Unmet.Errorf("a restore onto fresh hosts is unfinished: run that again, or give it up with 'kkbundle delete cluster'")
	}
	s.keepSettings()
	s.setAsideNewcomers()
	members, _ := etcd.AdminOf(c).Members(ctx) // None may answer.
	s.refuseUnreachedMembers(members)
	s.goWithoutTheDown()
	if c.InitNode = nil; len(c.ControlPlanes()) > 0 {
		s.chooseInitNode(ctx)
	}
	if s.RequireInitNode(); len(c.EtcdMembers()) == 0 {
		s.refuse(preflight.CheckQuorum, errors.New("none of etcd's hosts can be reached"), "bring one back, or restore onto fresh hosts, without --in-place")
	}
	if s.plannable = s.plannable && s.found.Errors() == 0; !s.plannable {
		return nil, nil
	}
	if c.Host(c.State.InitNode) == nil {
		c.State.InitNode = c.InitNode.Name
	}
	b, err := s.chooseBackup(ctx, location, keys)
	if b != nil {
		s.beginRebuild(b, members, backup.BeforeRestore)
		c.Notef("etcd goes back to %s: all that was changed since is lost, and what was made since is stopped. Volumes and images stay as they are", b.Age(c.InitNode))
		c.Notef("the data that is replaced is kept %s", backup.Rebuild{Cluster: c}.Kept())
	}
	return b, err
}

// refuseUnreachedMembers refuses a member that runs where it cannot be stopped. It would go on with the old data.
func (s *Session) refuseUnreachedMembers(members etcd.Members) {
	for _, m := range members {
		if m.Version != "" && s.Cluster.Host(m.Host) == nil {
			s.refuse(preflight.CheckQuorum, fmt.Errorf("etcd's member %s runs, on a host that is not in the file or cannot be reached, and would go on with the old data", m),
				"make that host reachable, or switch it off")
		}
	}
}

// goWithoutTheDown takes the hosts that do not answer out of the run.
func (s *Session) goWithoutTheDown() {
	for i, f := range s.found {
		if isDown(f) {
			s.found[i].Severity = preflight.Warning
			s.found[i].Fix = "the cluster goes on without it: run 'kkbundle install' as soon as it is back, or 'kkbundle delete node " + f.Host + "' if it is lost"
		}
	}
	s.setAside(s.Unreached()...)
}

func (s *Session) chooseBackup(ctx context.Context, location string, keys backup.Keys) (*backup.Backup, error) {
	c := s.Cluster
	if begun := c.State.Rebuilding; begun != nil && location == "" {
		c.Notef("this goes on with the restore of %s", begun.Location)
		location = begun.Location
		if backup.HostOf(location) == "" { // That file may be on another machine, or need a key.
			if p, err := (backup.Rebuild{Cluster: c}).Progress(ctx); err != nil || (p.Staged && s.hasSameMembers()) {
				return nil, err
			}
		}
	}
	if location == "" {
		return s.newestGoodBackup(ctx)
	}
	b, err := backup.OpenAt(ctx, c, location, keys)
	if err != nil {
		return nil, err
	}
	if err := s.suitsInPlace(ctx, b); err != nil {
		return nil, errors.Join(fault.Unmet.Errorf("%w\nnothing was changed", err), b.Close())
	}
	return b, nil
}

func (s *Session) suitsInPlace(ctx context.Context, b *backup.Backup) error {
	st := s.Cluster.State
	if err := b.IsOf(ctx, s.Cluster); err != nil {
		return fmt.Errorf("%s: %w", b.Location, err)
	}
	was := b.Decisions.KubernetesVersion
	if isTarget := st.RollingBack != nil && was == st.RollingBack.To.KubernetesVersion; was != st.Decisions.KubernetesVersion && !isTarget {
		return fmt.Errorf("%s is of Kubernetes %s, and the cluster is at %s: 'kkbundle upgrade --rollback' takes an upgrade back", b.Location, was, st.Decisions.KubernetesVersion)
	}
	return nil
}

// listedBackups is how many of the others the plan names.
const listedBackups = 15

func (s *Session) newestGoodBackup(ctx context.Context) (chosen *backup.Backup, _ error) {
	c := s.Cluster
	all, err := backup.OnHosts(ctx, c)
	if err != nil {
		return nil, err
	}
	var passed, others []string
	for _, stored := range all {
		if chosen != nil || stored.Before != "" {
			others = append(others, fmt.Sprintf("another backup, of %s: %s", stored.Created.Format(time.RFC3339), stored.Location()))
			continue
		}
		b, err := backup.OpenAt(ctx, c, stored.Location(), backup.Keys{})
		if err == nil {
			err = s.suitsInPlace(ctx, b)
		}
		if err != nil {
			cause, _, _ := strings.Cut(err.Error(), "\n")
			passed = append(passed, "passed over: "+cause)
			continue
		}
		chosen = b
	}
	lines := slices.Concat(passed, others[:min(len(others), listedBackups)])
	if chosen == nil {
		return nil, cmp.Or(s.Interrupted(ctx), fault.Unmet.Errorf("no control plane that could be reached has a good scheduled backup in %s: name a backup's file%s",
			c.Spec.Etcd.BackupDir, strings.Join(append([]string{""}, lines...), "\n  ")))
	}
	c.Notef("the newest good backup is %s; to take another, name it after 'restore'", chosen.Location)
	for _, line := range lines {
		c.Notef("%s", line)
	}
	return chosen, nil
}

func (s *Session) hasSameMembers() bool {
	return slices.Equal(slices.Sorted(slices.Values(cluster.Names(s.Cluster.EtcdMembers()))), s.Cluster.State.Rebuilding.Members)
}

// beginRebuild puts a new generation of etcd into the cluster's state, unless that has one for this backup and these hosts.
func (s *Session) beginRebuild(b *backup.Backup, members etcd.Members, operation string) {
	c := s.Cluster
	begun := c.State.Rebuilding
	if begun != nil && begun.Backup == b.ID && s.hasSameMembers() {
		return
	}
	next := &state.Rebuild{Backup: b.ID, Location: b.Location, Members: slices.Sorted(slices.Values(cluster.Names(c.EtcdMembers())))}
	next.Newcomers = b.Newcomers(c)
	if begun != nil {
		next.Saved = begun.Saved
	} else if s.saver = backup.Saver(c, members); s.saver != nil {
		next.Saved = s.saver.Name + ":" + backup.Stem(c, s.Recorded.Decisions.KubernetesVersion, operation)
	}
	c.State.Rebuilding = next
	c.State.EtcdGeneration = backup.NewGeneration(time.Now(), c.State.EtcdGeneration)
	c.State.Revision++
}

// AddSave adds the step that saves the data which a restore replaces, if that can be saved and has not been.
func (s *Session) AddSave(l *cluster.Steps) {
	if s.saver != nil {
		_, stem, _ := strings.Cut(s.Cluster.State.Rebuilding.Saved, ":")
		l.Add("save", []*cluster.Host{s.saver}, backup.Save(s.Cluster, stem))
	}
}
