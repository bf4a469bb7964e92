package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/installer/internal/state"
	"kkbundle.dev/kkbundle/internal/host"
)

// BackupTask names the task that RunBackup does.
const BackupTask = "etcd-backup"

const backupName = "etcd-2006-01-02-15-04-05"

// Backup is the settings of the backup task.
type Backup struct {
	Ctl
	Dir  string `json:"dir"`
	Keep int    `json:"keep"`
}

// BackupTimer describes a member's scheduled snapshots.
func (c *Cluster) BackupTimer(_ context.Context, h *site.Host) (converge.Set, error) {
	settings := c.Spec.Etcd
	set := site.Timer{
		Part: state.PartEtcd, Unit: "backup-etcd", Description: "Snapshot of etcd", Schedule: schedule(settings.BackupPeriod),
		Script: settings.BackupScript + "/etcd-backup.sh", Task: BackupTask,
		Settings: Backup{c.ctl(h), settings.BackupDir, settings.KeepBackupNumber},
	}.Set()
	set.Dirs = []converge.Dir{BackupDir(c.Site)}
	return set, nil
}

// BackupDir is the folder of a host's snapshots.
func BackupDir(s *site.Site) converge.Dir {
	return converge.Dir{Path: s.Spec.Etcd.BackupDir, Mode: 0o700, Only: []string{"etcd-*"}, Precious: true}
}

// schedule returns the timer's settings for a period in minutes.
func schedule(minutes int) string {
	if minutes == 24*60 {
		return "OnCalendar=*-*-* 02:00:00\nPersistent=true"
	}
	return fmt.Sprintf("OnActiveSec=%dmin\nOnUnitActiveSec=%dmin", min(minutes, 24*60), minutes)
}

// RunBackup takes a snapshot on this host, and only then removes the oldest ones.
func RunBackup(ctx context.Context, b Backup) error {
	dir := filepath.Join(b.Dir, time.Now().Format(backupName))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	b.run = host.Exec
	if _, err := b.do(ctx, 30*time.Minute, "snapshot", "save", filepath.Join(dir, "snapshot.db")); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return prune(b.Dir, b.Keep)
}

func prune(dir string, keep int) error {
	entries, err := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		_, err := time.Parse(backupName, entry.Name())
		return err != nil
	})
	for _, entry := range entries[:max(0, len(entries)-keep)] {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}
