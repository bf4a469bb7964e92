package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/container"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
)

type restoreJob struct {
	Dir, Name, PeerURL string
	// Members is the value of --initial-cluster.
	Members string
	// Token gives the restored etcd an identity of its own, so that a member of the old one cannot join in.
	Token  string
	SHA256 string
	// Revision, if set, is the one to raise the data to.
	Revision int64
	// Tools are the binaries that may restore a snapshot, the best first. With an Image they are in that, and the Runtime at Socket runs them.
	Tools                  []string
	Image, Runtime, Socket string
}

func newRestoreJob(c *cluster.Cluster, h *cluster.Host, b *Backup, token string, members []*cluster.Host) restoreJob {
	// etcdutl is new in 3.5, and etcdctl can restore until 3.6: https://etcd.io/docs/v3.5/op-guide/recovery/
	job := restoreJob{Dir: etcd.DataDir(c), Token: token, SHA256: b.SnapshotSHA256, Tools: []string{cluster.BinDir + "/etcdutl", cluster.BinDir + "/etcdctl"}}
	job.Name, job.PeerURL = etcd.Identity(c, h)
	var list []string
	for _, member := range members {
		name, url := etcd.Identity(c, member)
		list = append(list, name+"="+url)
	}
	job.Members = strings.Join(list, ",")
	return job
}

func (job restoreJob) run(ctx context.Context, args ...string) (remote.Output, error) {
	command := remote.Command{Args: args, Env: []string{"ETCDCTL_API=3"}, Timeout: time.Hour}
	if job.Image == "" {
		return remote.Exec(ctx, command)
	}
	return container.Client{Run: remote.Exec, Runtime: cri.Named(job.Runtime), Socket: job.Socket}.RunOnce(ctx, job.Image, job.Dir, command)
}

// findTool returns the first of the tools that can restore, and whether that can raise the revision.
func (job restoreJob) findTool(ctx context.Context) (tool string, bumps bool, errs error) {
	for _, tool := range job.Tools {
		help, err := job.run(ctx, tool, "snapshot", "restore", "--help")
		text := slices.Concat(help.Stdout, help.Stderr)
		if err == nil && bytes.Contains(text, []byte("--data-dir")) {
			return tool, bytes.Contains(text, []byte("--bump-revision")), nil
		}
		errs = errors.Join(errs, cmp.Or(err, fmt.Errorf("%s cannot restore a snapshot", tool)))
	}
	return "", false, errs
}

// bump returns how far to raise a snapshot's revision.
func (job restoreJob) bump(ctx context.Context, tool, file string) (int64, error) {
	if job.Revision == 0 {
		return revisionBump, nil
	}
	var status struct{ Revision int64 }
	out, err := job.run(ctx, tool, "snapshot", "status", file, "--write-out=json")
	if err = cmp.Or(err, json.Unmarshal(out.Stdout, &status)); err != nil || status.Revision >= job.Revision {
		return revisionBump, err
	}
	return job.Revision - status.Revision, nil
}

// unpack turns a snapshot into a member's data, inside the empty directory stage. It returns the directory that has snap and wal.
func (job restoreJob) unpack(ctx context.Context, stage string, snapshot io.Reader) (made string, bumped bool, _ error) {
	file := filepath.Join(stage, "snapshot.db")
	data := filepath.Join(stage, "data")
	if err := receiveSnapshot(file, snapshot, job.SHA256); err != nil {
		return "", false, err
	}
	tool, bumped, err := job.findTool(ctx)
	if err != nil {
		return "", false, err
	}
	args := []string{
		tool, "snapshot", "restore", file, "--data-dir=" + data, "--name=" + job.Name, "--initial-cluster-token=" + job.Token,
		"--initial-cluster=" + job.Members, "--initial-advertise-peer-urls=" + job.PeerURL,
	}
	if bumped {
		by, err := job.bump(ctx, tool, file)
		if err != nil {
			return "", false, err
		}
		args = append(args, fmt.Sprint("--bump-revision=", by), "--mark-compacted")
	}
	if _, err := job.run(ctx, args...); err != nil {
		return "", false, err
	}
	made = filepath.Join(data, "member")
	return made, bumped, errors.Join(os.Remove(file), atomicfile.SyncDir(made+"/snap"), atomicfile.SyncDir(made+"/wal"), atomicfile.SyncDir(made))
}

func receiveSnapshot(path string, body io.Reader, want string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, sum), body)
	if err = errors.Join(err, file.Close()); err == nil && hex.EncodeToString(sum.Sum(nil)) != want {
		return fault.Damaged.Errorf("the snapshot that arrived is not the one that was checked")
	}
	return err
}
