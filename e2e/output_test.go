//go:build e2e

package e2e

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestOutput reads a failure's text, the log, status and diagnose as an operator would.
func TestOutput(t *testing.T) {
	const password, scripted = `Plan"ted 'pa$$ 4711`, "only-in-a-script"
	s := newScenario(t, "", 2, upstream.Kubernetes)
	one, two := s.Hosts[0], s.Hosts[1]
	write(t, "cluster.yaml", lab.ClusterFile(s.Hosts...)+fmt.Sprintf(`  # %s
  registry:
    auths:
      other.example: {username: ops, password: %q}
  system:
    postInstall:
      - name: gate
        bash: "true %[1]s; ! cat /root/closed"
`, scripted, password))
	s.build(t, upstream.Manifest{})
	status := func(flags ...string) lab.Result {
		return s.Kkbundle(append([]string{"status", "-f", "cluster.yaml"}, flags...)...)
	}

	require(t, "status before an install", func(t *testing.T) {
		unchanged(t, s.Hosts, func() { status().Want(t, 1, "nothing of this cluster is installed") })
	})
	require(t, "a failure", func(t *testing.T) {
		check(t, two.WriteFile("/root/closed", "looking\nerror: "+password+" is refused\n", 0o600))
		result := s.install("-y")
		result.Want(t, 1, "new files", "node2 failed in step post-install", "error: [hidden] is refused", "fix:", "kkbundle-lab.log")
		log := read(t, "kkbundle-lab.log")
		contains(t, "the log", log, "write /etc/containerd/config.toml", "node2 failed in step post-install")
		lacks(t, "the output and the log", result.Output()+log, password)
	})
	t.Run("status", func(t *testing.T) {
		status().Want(t, 0, "cluster lab is healthy", "kubelet", "leader", embeddedRegistry, "DAYS LEFT")
	})
	t.Run("diagnose", func(t *testing.T) {
		// Each is a secret of the real cluster, or a piece of one: not from its start, which certificates share with their CA.
		secrets := strings.Fields(one.Sh(`cut -d: -f2 /etc/kubekey/registry/credential
			for key in /etc/kubernetes/pki/*.key /etc/ssl/registry/ssl/*-key.pem; do sed -n 3p $key; done
			awk '/client-(key|certificate)-data/ {print substr($2, 900, 60)}' /etc/kubernetes/admin.conf`).Must(t))
		encoded := base64.StdEncoding.EncodeToString([]byte("ops:" + password))
		one.Sh(`log=$(echo /var/log/pods/kube-system_etcd*/etcd)/9.log
			{ echo "planted $1 $2 abcdef.0123456789abcdef"; cat /etc/kubekey/registry/credential /etc/kubernetes/pki/ca.key /etc/kubernetes/admin.conf; } >$log`,
			password, encoded).Must(t)
		s.Kkbundle("diagnose", "-f", "cluster.yaml", "-o", "out.tar.gz").Want(t, 0, "wrote out.tar.gz")
		all := unpackDiagnosis(t, "out.tar.gz")
		contains(t, "the archive", all, "planted [hidden]", "/hosts/node2/journal/kubelet.service.txt", "/hosts/node1/files/etc/containerd/config.toml",
			"/hosts/node1/state.json", "/cluster/events.txt", "NOMINATED NODE", "other.example", "node2 failed in step post-install")
		lacks(t, "the archive", all, append(secrets, "pa$$", encoded, scripted, "abcdef.0123456789abcdef", "PRIVATE KEY", "/missing.txt")...)
	})
	t.Run("status with faults", func(t *testing.T) {
		one.Run("systemctl", "stop", "registry").Must(t)
		two.Run("systemctl", "stop", "ssh.socket", "ssh.service")
		status().Want(t, 1, "registry.service is inactive", "not healthy")
		var report struct {
			Healthy           bool
			Hosts, Registries []struct{ Result string }
			Etcd              struct{ Members []struct{ Result string } }
		}
		check(t, json.Unmarshal([]byte(status("--json").Stdout), &report))
		equal(t, "healthy, hosts, registry and etcd", fmt.Sprint(report), "{false [{error} {error}] [{error}] {[{ok}]}}")
	})
}

// unpackDiagnosis returns the names and contents of an archive that only its owner can read.
func unpackDiagnosis(t *testing.T, name string) string {
	t.Helper()
	info, err := os.Stat(lab.Path(name))
	check(t, err)
	equal(t, "mode", info.Mode().String(), "-rw-------")
	plain, err := gzip.NewReader(strings.NewReader(read(t, name)))
	check(t, err)
	var all strings.Builder
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return all.String()
		}
		check(t, err)
		all.WriteString(header.Name + "\n")
		_, err = io.Copy(&all, archive)
		check(t, err)
	}
}
