//go:build integration

package backup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/testutil/apitest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

func TestRealEtcdStartsOnRestoredData(t *testing.T) {
	b, err := Open(t.Context(), fixture, Keys{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	client, _ := apitest.FreeAddress(t)
	peer, _ := apitest.FreeAddress(t)
	job := restoreJob{Dir: t.TempDir(), Tools: catalogtest.Binaries(t, "etcdutl"), Name: "one", Members: "one=http://" + peer, PeerURL: "http://" + peer, Token: "test"}
	// What a run that was killed leaves.
	if err := os.MkdirAll(filepath.Join(job.Dir, "member/snap/db"), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, try := range []struct{ sum, want string }{{"other", "not the one that was checked"}, {b.SnapshotSHA256, "true <nil>"}, {b.SnapshotSHA256, "data already"}} {
		snapshot, err := b.openSnapshot(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		job.SHA256 = try.sum
		if got := fmt.Sprint(restoreData(t.Context(), job, snapshot)); !strings.Contains(got, try.want) {
			t.Fatalf("got %s, want %s", got, try.want)
		}
	}
	if left, _ := filepath.Glob(job.Dir + "/member/*"); len(left) != 2 {
		t.Errorf("the data is %v", left)
	}
	apitest.Start(t, catalogtest.Binaries(t, "etcd")[0], "--name=one", "--data-dir="+job.Dir,
		"--listen-client-urls=http://"+client, "--advertise-client-urls=http://"+client, "--listen-peer-urls=http://"+peer)
	var out []byte
	apitest.Eventually(t, func() (err error) {
		out, err = exec.CommandContext(t.Context(), catalogtest.Binaries(t, "etcdctl")[0], "--endpoints="+client, "get", "greeting", "-w=fields").Output()
		return err
	})
	if !strings.Contains(string(out), `"hello"`) || !strings.Contains(string(out), `"Revision" : 1000000002`) {
		t.Errorf("etcd answers:\n%s", out)
	}
}
