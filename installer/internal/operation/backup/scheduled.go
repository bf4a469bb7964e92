package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/remote"
)

const (
	// Task names the task that RunScheduled does.
	Task = "etcd-backup"
	// Unit is the service that runs it.
	Unit = "backup-etcd.service"

	dirName       = "etcd-2006-01-02-15-04-05"
	partialPrefix = "etcd-partial-"
	archiveFile   = "backup.tar.gz"
	originFile    = "origin.json"
)

// Schedule is the settings of the task.
type Schedule struct {
	etcd.Local
	Dir  string `json:"dir"`
	Keep int    `json:"keep"`
}

// Hosts returns those that take scheduled backups: the control planes and the service's members, unless etcd is the site's own.
func Hosts(c *cluster.Cluster) []*cluster.Host {
	if c.State.Decisions.EtcdType == catalog.EtcdExternal {
		return nil
	}
	return AllHosts(c)
}

// AllHosts returns those that can take a backup.
func AllHosts(c *cluster.Cluster) []*cluster.Host {
	return cluster.Union(c.ControlPlanes(), c.EtcdHosts())
}

func backupDirOf(c *cluster.Cluster) converge.Dir {
	return converge.Dir{Path: c.Spec.Etcd.BackupDir, Mode: 0o700, Only: []string{"etcd-*"}, Precious: true}
}

// Timer returns the observer of a host's timer.
func Timer(c *cluster.Cluster) cluster.Observer {
	return cluster.Converge(func(_ context.Context, h *cluster.Host) (converge.Set, error) {
		settings := c.Spec.Etcd
		set := cluster.Timer{
			Part: state.PartEtcd, Unit: strings.TrimSuffix(Unit, ".service"), Description: "Backup of the Kubernetes cluster", Schedule: timerSchedule(settings.BackupPeriod),
			Script: settings.BackupScript + "/etcd-backup.sh", Task: Task,
			Settings: Schedule{etcd.MemberOn(c, h), settings.BackupDir, settings.KeepBackupNumber},
		}.Set()
		set.Dirs = []converge.Dir{backupDirOf(c)}
		set.Files = append(set.Files, converge.WaitForMounts(Unit, settings.BackupDir))
		return set, nil
	})
}

// timerSchedule returns the timer's settings for a period in minutes.
func timerSchedule(minutes int) string {
	if minutes == 24*60 {
		return "OnCalendar=*-*-* 02:00:00\nPersistent=true"
	}
	return fmt.Sprintf("OnActiveSec=%dmin\nOnUnitActiveSec=%dmin", min(minutes, 24*60), minutes)
}

// Newest returns when a host took its last scheduled backup of this cluster, since any upgrade or restore, or the zero time. It is stale once two in a row are missing.
func Newest(ctx context.Context, c *cluster.Cluster, h *cluster.Host) (taken time.Time, stale bool, _ error) {
	taken, err := newestProc.Call(ctx, h.Conn, ofCluster{c.Spec.Etcd.BackupDir, c.State.ID, c.State.Decisions.KubernetesVersion, c.State.EtcdGeneration})
	period := time.Duration(c.Spec.Etcd.BackupPeriod) * time.Minute
	return taken, h.Now().Sub(taken) > 2*period+10*time.Minute, err
}

type ofCluster struct {
	Dir, Cluster string
	// Kubernetes and Generation are those of the cluster as it now is.
	Kubernetes string
	Generation int64
}

// isCurrent reports whether a backup is of the cluster since its last upgrade or restore. An early one does not name its release.
func (of ofCluster) isCurrent(o origin) bool {
	return o.Cluster == of.Cluster && cmp.Or(o.Kubernetes, of.Kubernetes) == of.Kubernetes && o.Generation == of.Generation && !o.MidUpgrade
}

var newestProc = remote.NewProc("backup.newest", func(_ context.Context, of ofCluster, _ io.Reader) (newest time.Time, _ error) {
	for _, o := range origins(of.Dir) {
		if of.isCurrent(o) && o.Created.After(newest) {
			newest = o.Created
		}
	}
	return newest, nil
})

// DropKeys removes a host's backups of this cluster, and keeps their snapshots.
func DropKeys(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	return dropKeysProc.Do(ctx, h.Conn, ofCluster{Dir: c.Spec.Etcd.BackupDir, Cluster: c.State.ID})
}

var dropKeysProc = remote.NewProc("backup.drop-keys", func(_ context.Context, of ofCluster, _ io.Reader) (none struct{}, err error) {
	archives := of.saved()
	for dir, o := range origins(of.Dir) {
		if o.Cluster == of.Cluster {
			archives = append(archives, filepath.Join(dir, archiveFile))
		}
	}
	for _, path := range archives {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return none, err
})

// Current returns the observer that has a host take a backup now, unless it has a recent one. That also proves its timer's service.
func Current(c *cluster.Cluster) cluster.Observer {
	return func(ctx context.Context, h *cluster.Host) (engine.Work, error) {
		hasTimer := c.Bundle != nil || h.Facts.State.Owns(cluster.ConfigDir+"/"+Task+".json") // A run with a bundle has installed it.
		if _, stale, err := Newest(ctx, c, h); err != nil || !stale || !hasTimer {
			return nil, err
		}
		return engine.Do("take a backup into "+c.Spec.Etcd.BackupDir, func(ctx context.Context) error {
			return converge.ExplainUnit(ctx, h.Conn, Unit, systemd.Control(ctx, h.Conn.Run, "start", Unit))
		}), nil
	}
}

// RunScheduled takes a backup on this host, and only then removes the oldest ones.
func RunScheduled(ctx context.Context, s Schedule) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	partial, err := os.MkdirTemp(s.Dir, partialPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	o, err := backupJob{s.Local, filepath.Join(partial, "snapshot.db"), filepath.Join(partial, archiveFile)}.take(ctx)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(partial, originFile), cluster.JSON(o), 0o600); err != nil {
		return err
	}
	err = os.Rename(partial, filepath.Join(s.Dir, time.Now().Format(dirName)))
	if errors.Is(err, fs.ErrExist) { // Another was taken in this very second.
		return nil
	}
	if err = cmp.Or(err, atomicfile.SyncDir(s.Dir)); err != nil {
		return err
	}
	return rotate(s.Dir, s.Keep, o)
}

// origins returns the scheduled backups in a directory that say what they are of, by path.
func origins(dir string) map[string]origin {
	found := map[string]origin{}
	files, _ := filepath.Glob(filepath.Join(dir, "etcd-[0-9]*", originFile))
	for _, file := range files {
		var o origin
		if text, err := os.ReadFile(file); err == nil && json.Unmarshal(text, &o) == nil {
			found[filepath.Dir(file)] = o
		}
	}
	return found
}

// rotate removes the oldest of the backups that the newest supersedes, and what killed runs have left.
// One of another cluster, of a higher revision or of unknown origin may be the only good one, and stays.
func rotate(dir string, keep int, newest origin) (err error) {
	all := origins(dir)
	maps.DeleteFunc(all, func(_ string, o origin) bool {
		return o.Cluster != newest.Cluster || o.Etcd != newest.Etcd || o.Revision > newest.Revision
	})
	// The clock may have been set back, so the revision decides which is older.
	oldestFirst := slices.SortedFunc(maps.Keys(all), func(a, b string) int {
		return cmp.Or(cmp.Compare(all[a].Revision, all[b].Revision), all[a].Created.Compare(all[b].Created))
	})
	doomed := oldestFirst[:max(0, len(all)-keep)]
	partials, _ := filepath.Glob(filepath.Join(dir, partialPrefix+"*"))
	for _, path := range partials {
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > time.Hour {
			doomed = append(doomed, path)
		}
	}
	for _, path := range doomed {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}
