package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/diskspace"
	"kkbundle.dev/kkbundle/internal/remote"
)

// spareRoom is the room that a backup leaves on its disk, which is often etcd's too.
const spareRoom = 512 << 20

// A backupJob is a backup that a host writes to its own disk.
type backupJob struct {
	// Member is the host's own member of the service. Without one, etcd is reached as the API server reaches it.
	Member etcd.Local
	// Snapshot and Archive are the files to write. Only a control plane has the keys for the second.
	Snapshot, Archive string
}

// origin says what a scheduled backup is of.
type origin struct {
	// Cluster is the id in the host's state, and Etcd is etcd's own, which depends only on the first members' addresses.
	Cluster  string    `json:"cluster"`
	Etcd     uint64    `json:"etcd,string"`
	Revision int64     `json:"revision"`
	Created  time.Time `json:"created"`
	// Kubernetes and Generation say which restores it suits. MidUpgrade means that its data may be of another release.
	Kubernetes string `json:"kubernetes,omitempty"`
	Generation int64  `json:"generation,omitempty"`
	MidUpgrade bool   `json:"midUpgrade,omitempty"`
}

var takeProc = remote.NewProc("backup.take", func(ctx context.Context, t backupJob, _ io.Reader) (origin, error) { return t.take(ctx) })

func (t backupJob) take(ctx context.Context) (origin, error) {
	recorded, err := state.OnHost.Load()
	if err != nil || recorded.Cluster == nil {
		return origin{}, cmp.Or(err, errors.New("this host is in no cluster"))
	}
	flags, err := apiServerFlags()
	if err != nil {
		return origin{}, err
	}
	if t.Member.Endpoint == "" {
		t.Member = etcd.Local{Endpoint: flags["--etcd-servers"], CAFile: flags["--etcd-cafile"], CertFile: flags["--etcd-certfile"], KeyFile: flags["--etcd-keyfile"]}
	}
	var source *etcd.Source
	// At boot, the timer makes up for a missed run before etcd has a quorum.
	if err := engine.Until(ctx, 2*time.Minute, 5*time.Second, func() (err error) {
		source, err = t.Member.Source(ctx, cmp.Or(flags["--etcd-prefix"], "/registry"))
		return err
	}); err != nil {
		return origin{}, err
	}
	header := headerOf(*recorded.Cluster)
	header.Nodes = source.Nodes
	header.EtcdVersion = source.Version
	size, err := t.saveSnapshot(ctx, source)
	if err == nil && flags != nil {
		err = t.saveArchive(header, flags, size)
	}
	return origin{
		Cluster: recorded.Cluster.ID, Etcd: source.ClusterID, Revision: source.Revision, Created: time.Now().UTC(),
		Kubernetes: header.Decisions.KubernetesVersion, Generation: recorded.Cluster.EtcdGeneration,
		MidUpgrade: recorded.Cluster.Unfinished != nil || recorded.Cluster.RollingBack != nil,
	}, err
}

func (t backupJob) saveSnapshot(ctx context.Context, source *etcd.Source) (int64, error) {
	snapshot, err := source.Snapshot(ctx)
	if err != nil {
		return 0, err
	}
	defer snapshot.Close()
	if err := diskspace.Require(filepath.Dir(t.Snapshot), 2*snapshot.Size+spareRoom); err != nil {
		return 0, err
	}
	return snapshot.Size, writePrivate(t.Snapshot, func(w io.Writer) error {
		_, err := io.Copy(w, snapshot)
		return err
	})
}

func (t backupJob) saveArchive(header Header, flags map[string]string, size int64) error {
	keys, err := readPKIFiles(flags)
	if err != nil {
		return err
	}
	contents := &Contents{Header: header, Files: keys.Files, Encryption: keys.Encryption}
	for _, paths := range [][]string{etcdFiles, registryFiles} {
		files, err := converge.ReadHere(paths...)
		if err != nil {
			return err
		}
		contents.addCA(files, paths)
	}
	snapshot, err := os.Open(t.Snapshot)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	return writePrivate(t.Archive, func(w io.Writer) error { return Write(w, contents, snapshot, size, nil) })
}

// writePrivate writes a file that only root can read, and that is whole or absent.
func writePrivate(path string, write func(io.Writer) error) error {
	file, err := atomicfile.Create(path, 0o600)
	if err != nil {
		return err
	}
	defer file.Discard()
	if err := write(file); err != nil {
		return err
	}
	return file.Commit()
}
