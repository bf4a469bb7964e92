package state

import (
	"fmt"
	"os"
	"testing"

	nt "kkbundle.dev/kkbundle/internal/needs/needstest"
)

func TestStorageOfFormat1(t *testing.T) {
	load := func(etcdType, sentence string) (*State, error) {
		store := Store(t.TempDir())
		content := fmt.Appendf(nil, `{"version": 1, "cluster": {"decisions": {"etcdType": %q}, "storage": %q}}`, etcdType, sentence)
		if err := os.WriteFile(store.file(), content, 0o600); err != nil {
			t.Fatal(err)
		}
		return store.Load()
	}
	for _, c := range []struct {
		etcdType, sentence string
		want               Storage
	}{
		{"kubeadm", "containerd in /var/lib/containerd", Storage{RuntimeDir: "/var/lib/containerd"}},
		{"external", "Docker in /data/my docker", Storage{RuntimeDir: "/data/my docker"}},
		{"kubekey", "Docker in /a, b, etcd in /ssd/etcd on ports 12379 and 12380", Storage{"/a, b", "/ssd/etcd", 12379, 12380}},
	} {
		if got, err := load(c.etcdType, c.sentence); err != nil || got.Cluster.Storage != c.want {
			t.Errorf("%s: got %+v, %v", c.sentence, got, err)
		}
	}
	_, err := load("kubekey", "containerd in /var/lib/containerd")
	nt.Contains(t, fmt.Sprint(err), "is damaged", "containerd in")
}
