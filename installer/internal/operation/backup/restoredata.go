package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/internal/remote"
)

const (
	// revisionBump is more than a busy cluster writes in a week. Without it, a client
	// that outlived the old cluster would take what it has cached for current.
	// https://etcd.io/docs/v3.5/op-guide/recovery/#restoring-with-revision-bump
	revisionBump = 1_000_000_000
	// temporaryTool is where the binary from etcd's image lies while it is needed.
	temporaryTool = cluster.BinDir + "/kkbundle-etcd-tool"
)

// Data observes that etcd's first member has data, which it gets from the snapshot.
func (r *Restore) Data(ctx context.Context, h *cluster.Host) (work engine.Work, _ error) {
	job := newRestoreJob(r.Cluster, h, r.Backup, r.State.ID, []*cluster.Host{h})
	stacked := r.State.Decisions.EtcdType == catalog.EtcdKubeadm
	if stacked {
		job.Tools = []string{temporaryTool}
	}
	lacking, err := converge.Lacking(ctx, h.Conn, job.Dir+"/member/wal")
	if err != nil {
		return nil, err
	}
	lent := converge.Set{Part: state.PartKubernetes, Files: []converge.File{{Path: temporaryTool, Mode: 0o755}}}
	// A member that has run and lost its data is for install to deal with: the others have gone on since.
	hasRun := (stacked && h.Joined()) || etcd.HasVoted(h)
	if len(lacking) == 0 || hasRun {
		return converge.Observe(ctx, h.Conn, lent.Withdrawn())
	}
	if stacked {
		if lent.Files[0].Content, err = r.etcdTool(ctx, h.Facts.Arch); err != nil {
			return nil, err
		}
		work.Add("install the binary that restores etcd, from its image", func(ctx context.Context) error { return converge.Apply(ctx, h.Conn, lent) })
	}
	work.Add(fmt.Sprintf("restore etcd's snapshot (%s) into %s", progress.Size(r.Backup.SnapshotSize), job.Dir), func(ctx context.Context) error {
		snapshot, err := r.Backup.openSnapshot(ctx)
		if err != nil {
			return err
		}
		bumped, err := restoreDataProc.Send(ctx, h.Conn, job, snapshot)
		if err != nil {
			return err
		}
		if !bumped {
			r.Notef("this etcd is too old to raise its revision: restart every client outside the cluster that watches its API")
		}
		return converge.Apply(ctx, h.Conn, lent.Withdrawn())
	})
	return work, nil
}

var restoreDataProc = remote.NewProc("restore.data", restoreData)

// restoreData works inside member, the one entry of the directory that is known to be the cluster's.
// The log is moved into place last: etcd has data exactly when that is there.
func restoreData(ctx context.Context, job restoreJob, snapshot io.Reader) (bumped bool, err error) {
	member := filepath.Join(job.Dir, "member")
	if _, err := os.Lstat(filepath.Join(member, "wal")); err == nil {
		return false, fmt.Errorf("%s holds etcd's data already", member)
	}
	stage := filepath.Join(member, "restoring")
	if err := errors.Join(os.RemoveAll(member), os.MkdirAll(stage, 0o700)); err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	made, bumped, err := job.unpack(ctx, stage, snapshot)
	if err != nil {
		return false, err
	}
	return bumped, errors.Join(etcd.MoveData(made, member, "snap", "wal"), atomicfile.SyncDir(job.Dir))
}
