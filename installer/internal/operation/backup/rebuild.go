package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/diskspace"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/internal/remote"
)

// NewGeneration returns the revision for data that is put back at a time. It grows faster than any etcd writes,
// so that a client which has outlived the restore never takes what it has cached for current, however often one backup is restored.
func NewGeneration(now time.Time, previous int64) int64 {
	const perMillisecond = 10
	return max(now.UnixMilli()*perMillisecond, previous+revisionBump)
}

// Rebuild gives the members of an etcd a backup's data, on the hosts as they are. The cluster's state must have Rebuilding.
//
// Each member keeps the new data and then the old in member/rebuild-GENERATION, so what is left to do can be read off its disk.
type Rebuild struct {
	*cluster.Cluster
	// Backup may be nil once every member has staged it.
	Backup *Backup
}

// Members returns the hosts of the new etcd.
func (r Rebuild) Members() []*cluster.Host {
	return slices.DeleteFunc(r.EtcdMembers(), func(h *cluster.Host) bool { return !slices.Contains(r.State.Rebuilding.Members, h.Name) })
}

const rebuildPrefix = "/member/rebuild-"

// A rebuildDir is where one generation's work lies on a member.
type rebuildDir struct {
	Data       string
	Generation int64
}

func (r Rebuild) dir() rebuildDir { return rebuildDir{etcd.DataDir(r.Cluster), r.State.EtcdGeneration} }

func (d rebuildDir) path(name string) string {
	return fmt.Sprint(d.Data, rebuildPrefix, d.Generation, "/", name)
}

// Progress is how far a member has come.
type Progress struct {
	Staged, Swapped bool
	// Unbumped means that its etcd is too old to raise a revision.
	Unbumped bool
	// Free is the room on its disk, or -1.
	Free int64
}

func (d rebuildDir) progress() (p Progress) {
	has := func(name string) bool {
		_, err := os.Lstat(d.path(name))
		return err == nil
	}
	p.Staged = has("new")
	p.Swapped = p.Staged && !has("new/wal")
	p.Unbumped = has("unbumped")
	p.Free = -1
	if free, known := diskspace.Free(d.Data); known {
		p.Free = free
	}
	return p
}

var progressProc = remote.NewProc("rebuild.progress", func(_ context.Context, d rebuildDir, _ io.Reader) (Progress, error) { return d.progress(), nil })

// Progress returns what holds for all members, and Unbumped if it does for any.
func (r Rebuild) Progress(ctx context.Context) (all Progress, _ error) {
	all = Progress{Staged: true, Swapped: true}
	for _, h := range r.Members() {
		p, err := progressProc.Call(ctx, h.Conn, r.dir())
		if err != nil {
			return all, fmt.Errorf("%s: %w", h.Name, err)
		}
		all = Progress{Staged: all.Staged && p.Staged, Swapped: all.Swapped && p.Swapped, Unbumped: all.Unbumped || p.Unbumped}
	}
	return all, nil
}

// walRoom is what etcd sets aside for a new log.
const walRoom = 128 << 20

// Stage observes that a member has the new data beside its own. That disturbs nothing.
func (r Rebuild) Stage(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	p, err := progressProc.Call(ctx, h.Conn, r.dir())
	if err != nil || p.Staged {
		return nil, err
	}
	job := newRestoreJob(r.Cluster, h, r.Backup, fmt.Sprint(r.State.ID, "-", r.State.EtcdGeneration), r.Members())
	job.Revision = r.State.EtcdGeneration
	if need := 2*r.Backup.SnapshotSize + walRoom; p.Free >= 0 && p.Free < need {
		return nil, engine.Explain(fmt.Errorf("%s has %s free, and the new data needs %s beside the old", job.Dir, progress.Size(p.Free), progress.Size(need)), nil, "make room there")
	}
	if r.State.Decisions.EtcdType == catalog.EtcdKubeadm {
		if job.Image, err = r.image(ctx, h); err != nil {
			return nil, engine.Explain(err, nil, "copy that file from another control plane, with this host's name and address; or run 'kkbundle install', which writes it again")
		}
		job.Tools = []string{"etcdutl", "etcdctl"}
		job.Runtime = r.State.Decisions.CRI().Name
		job.Socket = r.Containers(h).Socket
	}
	return engine.Do(fmt.Sprintf("unpack the backup's snapshot (%s) beside etcd's data", progress.Size(r.Backup.SnapshotSize)), func(ctx context.Context) error {
		if job.Image != "" && !slices.Contains(r.Containers(h).Images(ctx), job.Image) {
			if err := r.Containers(h).Pull(ctx, job.Image); err != nil {
				return err
			}
		}
		snapshot, err := r.Backup.openSnapshot(ctx)
		if err == nil {
			_, err = stageProc.Send(ctx, h.Conn, job, snapshot)
		}
		return err
	}), nil
}

// image returns that of the etcd which is to run the data: a bundle's, or else the one in the host's manifest.
func (r Rebuild) image(ctx context.Context, h *cluster.Host) (string, error) {
	if r.Selection != nil {
		return r.Image(catalog.Etcd), nil
	}
	container, err := kubernetes.StaticPod{Cluster: r.Cluster, Host: h, Name: "etcd"}.Container(ctx)
	return container.Get("image").Text(), err
}

var stageProc = remote.NewProc("rebuild.stage", func(ctx context.Context, job restoreJob, snapshot io.Reader) (struct{}, error) {
	return struct{}{}, stage(ctx, job, snapshot)
})

func stage(ctx context.Context, job restoreJob, snapshot io.Reader) (err error) {
	d := rebuildDir{job.Dir, job.Revision}
	others, _ := filepath.Glob(job.Dir + rebuildPrefix + "*")
	for _, other := range others {
		if _, err := os.Lstat(other + "/old"); errors.Is(err, fs.ErrNotExist) { // It has replaced nothing, and never will.
			if err := os.RemoveAll(other); err != nil {
				return err
			}
		}
	}
	work := d.path("unpacking")
	if err := os.MkdirAll(work, 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	made, bumped, err := job.unpack(ctx, work, snapshot)
	if err == nil && !bumped {
		err = os.WriteFile(d.path("unbumped"), nil, 0o600)
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(made, d.path("new")), atomicfile.SyncDir(d.path("")), atomicfile.SyncDir(job.Dir+"/member"))
}

// Swap observes that a member has the new data in place. It must have been stopped.
func (r Rebuild) Swap(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	if p, err := progressProc.Call(ctx, h.Conn, r.dir()); err != nil || p.Swapped {
		return nil, err
	}
	return engine.Do("put the backup's data in place, and keep the old beside it", func(ctx context.Context) error {
		if err := state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{state.EtcdStale: "", kubernetes.UpgradedKey: ""}}); err != nil {
			return err
		}
		return swapProc.Do(ctx, h.Conn, r.dir())
	}), nil
}

var swapProc = remote.NewProc("rebuild.swap", func(_ context.Context, d rebuildDir, _ io.Reader) (struct{}, error) { return struct{}{}, d.swap() })

// swap can be cut off at any point and done again. The old log goes first and the new one comes last, so no member ever has half of each.
func (d rebuildDir) swap() error {
	member := d.Data + "/member"
	if _, err := os.Lstat(d.path("new/snap")); err == nil {
		if err := os.MkdirAll(d.path("old"), 0o700); err != nil {
			return err
		}
		if err := etcd.MoveData(member, d.path("old"), "wal"); err != nil {
			return err
		}
		// An etcd that was started with no data has left an empty database.
		if _, err := os.Lstat(d.path("old/snap")); err == nil {
			if err := os.RemoveAll(member + "/snap"); err != nil {
				return err
			}
		}
		if err := etcd.MoveData(member, d.path("old"), "snap"); err != nil {
			return err
		}
	}
	return etcd.MoveData(d.path("new"), member, "snap", "wal")
}

// Tidy observes that a member no longer has the data that was replaced. Data of which there is no backup stays.
func (r Rebuild) Tidy(_ context.Context, h *cluster.Host) (engine.Work, error) {
	if r.State.Rebuilding.Saved == "" {
		return nil, nil
	}
	return engine.Do("remove the data that was replaced", func(ctx context.Context) error {
		_, err := h.Conn.Run(ctx, remote.Command{Args: []string{"rm", "-rf", "--", r.dir().path("")}})
		return err
	}), nil
}

// Kept says where the data is that was replaced.
func (r Rebuild) Kept() string {
	if saved := r.State.Rebuilding.Saved; saved != "" {
		return "in the backup " + saved + ".tar.gz"
	}
	return "in " + r.dir().path("old") + " on etcd's hosts, until you remove it"
}

// Saver returns a control plane that can take a backup now, or nil if etcd has no quorum.
func Saver(c *cluster.Cluster, members etcd.Members) *cluster.Host {
	if _, err := members.Source(""); err != nil {
		return nil
	}
	for _, h := range c.ControlPlanes() {
		// One that has a member asks only that.
		if own, err := members.Source(h.Name); err == nil && (own.Host == h.Name || !slices.Contains(c.EtcdMembers(), h)) {
			return h
		}
	}
	return nil
}
