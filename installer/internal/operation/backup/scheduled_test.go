package backup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
)

func TestRotationDropsOnlyWhatTheNewestSupersedes(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	newest := origin{Cluster: "ours", Etcd: 1, Revision: 50, Created: now.AddDate(-1, 0, 0)} // The clock has been set back.
	for name, content := range map[string][]byte{
		"etcd-1-oldest":          cluster.JSON(origin{Cluster: "ours", Etcd: 1, Revision: 10, Created: now}),
		"etcd-2-older":           cluster.JSON(origin{Cluster: "ours", Etcd: 1, Revision: 20, Created: now}),
		"etcd-3-newest":          cluster.JSON(newest),
		"etcd-4-higher-revision": cluster.JSON(origin{Cluster: "ours", Etcd: 1, Revision: 900, Created: now}),
		"etcd-5-other-cluster":   cluster.JSON(origin{Cluster: "theirs", Etcd: 1, Revision: 5, Created: now}),
		"etcd-6-other-etcd":      cluster.JSON(origin{Cluster: "ours", Etcd: 2, Revision: 5, Created: now}),
		"etcd-7-unknown":         nil,
	} {
		if err := errors.Join(os.Mkdir(filepath.Join(dir, name), 0o700), os.WriteFile(filepath.Join(dir, name, originFile), content, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := rotate(dir, 2, newest); err != nil {
		t.Fatal(err)
	}
	left, _ := fs.Glob(os.DirFS(dir), "*")
	if len(left) != 6 || slices.Contains(left, "etcd-1-oldest") {
		t.Errorf("left: %v", left)
	}
}
