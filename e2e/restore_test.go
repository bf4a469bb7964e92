//go:build e2e

package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

const (
	keptSecret = "made before the backup"
	// encryptionConfig has the API servers encrypt Secrets, which can then be read only if a backup carries it.
	encryptionConfig = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{secretbox: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]}]
`
	encryptionArgs = "  kubernetes: {apiserverArgs: [encryption-provider-config=/etc/kubernetes/pki/encryption.yaml]}\n"
	authoritySums  = "cat /etc/kubernetes/pki/{ca.crt,ca.key,sa.key,front-proxy-ca.key} /etc/ssl/registry/ssl/ca.pem /etc/kubekey/registry/credential | sha256sum"
)

func (s *scenario) restoreArgs(backup string, flags ...string) []string {
	return append([]string{"restore", backup, "-a", s.bundle, "-f", "cluster.yaml"}, flags...)
}

// killAt kills kkbundle once it has printed a text.
func (s *scenario) killAt(t *testing.T, text string, args ...string) {
	t.Helper()
	run := s.StartKkbundle(lab.Command{Args: args})
	check(t, run.WaitFor(text))
	run.Kill()
}

// backedUp is what a restore is checked against.
type backedUp struct {
	// revision is that of an object from after the backup.
	revision    int
	wantWebhook func(*testing.T)
}

// backUp makes an object before a backup and one after it. The backup also has a webhook that fails closed.
func (s *scenario) backUp(t *testing.T, file string, flags ...string) (b backedUp) {
	t.Helper()
	s.cluster.Kubectl("create", "secret", "generic", "kept", "--from-literal=text="+keptSecret).Must(t)
	s.cluster.Kubectl("label", "node", "node2", "rack=seven").Must(t)
	args := append([]string{"backup", "-f", "cluster.yaml", "-o", file}, flags...)
	s.Kkbundle(append(args, "--dry-run")...).Want(t, 0, "write a snapshot")
	b.wantWebhook = s.withDeadWebhook(t, func() { s.Kkbundle(args...).Want(t, 0, "wrote "+file) })
	info, err := os.Stat(lab.Path(file))
	check(t, err)
	equal(t, "mode", info.Mode().Perm(), 0o600)
	s.Kkbundle(args...).Want(t, 2, "exists")
	s.cluster.Kubectl("create", "configmap", "later").Must(t)
	b.revision, err = strconv.Atoi(s.get(t, "{.metadata.resourceVersion}", "configmap", "later"))
	check(t, err)
	return b
}

// wantRestored checks what backUp made, through the old cluster's kubeconfig.
func (s *scenario) wantRestored(t *testing.T, b backedUp) {
	t.Helper()
	b.wantWebhook(t)
	equal(t, "the Secret", s.cluster.Kubectl("get", "secret", "kept", "-o", "go-template={{.data.text | base64decode}}").Must(t), keptSecret)
	equal(t, "the node's label", s.get(t, "{.metadata.labels.rack}", "node", "node2"), "seven")
	s.cluster.Kubectl("get", "configmap", "later").Want(t, 1, "NotFound")
	if now, err := strconv.Atoi(s.cluster.Kubectl("create", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}").Must(t)); err != nil || now < b.revision+1e8 {
		t.Errorf("the revision was %d and is %d (%v)", b.revision, now, err)
	}
	s.fetch(t, "node2", "http://polled.default.svc.cluster.local", "answered")
	s.install("--dry-run").Want(t, 0, nothingToDo)
	s.Kkbundle("status", "-f", "cluster.yaml").Must(t)
}

// TestRestoreStacked restores kubeadm's etcd on hosts with other addresses, one of them under a new name. Its certificates then expire.
func TestRestoreStacked(t *testing.T) {
	s := newScenario(t, "", 3, upstream.Kubernetes)
	file := strings.Replace(lab.ClusterFile(s.Hosts...), "control-plane: [node1]", "control-plane: [node1, node2]", 1)
	write(t, "cluster.yaml", file+encryptionArgs)
	for _, h := range s.Hosts[:2] {
		check(t, h.WriteFile("/etc/kubernetes/pki/encryption.yaml", encryptionConfig, 0o600))
	}
	s.build(t, upstream.Manifest{Images: []string{upstream.HAProxy}})
	s.install("-y").Want(t, 0, "is not set: haproxy")
	contains(t, "the worker's endpoint", s.Hosts[2].Run("getent", "hosts", "lb.kubesphere.local").Must(t), "127.0.0.1")
	authorities := s.Hosts[0].Sh(authoritySums).Must(t)

	const backup = "lab.tar.gz.age"
	s.Run("age-keygen", "-o", "key.txt").Must(t)
	p := s.poll(t, "node2", "node3")
	before := s.backUp(t, backup, "--recipient", s.Run("age-keygen", "-y", "key.txt").Must(t))
	p.wantNoFailure(t)
	restore := s.restoreArgs(backup, "--identity", "key.txt", "-y", "--kubeconfig-out", "kubeconfig-new")

	t.Run("stock tools read the backup", func(t *testing.T) {
		s.Run("bash", "-c", "set -eo pipefail; mkdir unpacked; age -d -i key.txt "+backup+" | tar -xzC unpacked; cd unpacked; sha256sum -c SHA256SUMS").
			Want(t, 0, "etcd/snapshot.db: OK", "pki/etcd/ca.key: OK")
		lacks(t, "the snapshot", read(t, "unpacked/etcd/snapshot.db"), keptSecret)
	})
	t.Run("hosts that hold a cluster are refused", func(t *testing.T) {
		s.Kkbundle(restore...).Want(t, 4, "a restore needs fresh hosts")
	})

	check(t, s.Renew())
	// node1 and node2 change places, and node3 is gone.
	file = strings.NewReplacer("name: node1", "name: node2", "name: node2", "name: node1", "[node1, node2]", "[node2, node1]", "node3", "spare").Replace(file)
	t.Run("faults are found before anything is changed", func(t *testing.T) {
		unchanged(t, s.Hosts, func() {
			write(t, "cluster.yaml", file+encryptionArgs)
			whole := read(t, backup)
			write(t, "short.age", whole[:len(whole)-100])
			s.Kkbundle(s.restoreArgs("short.age", "--identity", "key.txt", "-y")...).Want(t, 3, "damaged")
			s.Kkbundle(append(restore, "--dry-run")...).Want(t, 0, "restore etcd's snapshot", "node3")
		})
	})
	require(t, "a restore that is killed goes on", func(t *testing.T) {
		write(t, "cluster.yaml", file+encryptionArgs)
		s.killAt(t, ": init: wait for the API server", restore...)
		s.Kkbundle(restore...).Must(t)
	})
	t.Run("the cluster is back", func(t *testing.T) {
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "spare")
		equal(t, "the authorities", s.Hosts[1].Sh(authoritySums).Must(t), authorities)
		lacks(t, "the pods' nodes", s.get(t, "{.items[*].spec.nodeName}", "pods", "-A"), "node3")
		s.wantRestored(t, before)
		s.greet(t, "spare", "node1")
		s.Kkbundle(restore...).Want(t, 0, "already", nothingToDo)
	})
	t.Run("expired certificates are renewed", func(t *testing.T) { s.renewExpired(t, "spare", "node2") })
}

// TestRestoreService restores three members of etcd as a service, under Docker. It then renews the certificates.
func TestRestoreService(t *testing.T) {
	const version, backup = "1.21.2", "lab.tar.gz.age"
	s := newScenario(t, "", 3, version)
	write(t, "cluster.yaml", strings.Replace(withEtcdService(lab.ClusterFile(s.Hosts...)), "etcd: [node1]", "etcd: [node1, node2, node3]", 1))
	s.build(t, upstream.Manifest{Kubernetes: version, Runtime: upstream.WithDocker})
	s.install("-y").Must(t)
	write(t, "passphrase.txt", "open $esame\n")
	p := s.poll(t, "node2", "node3")
	before := s.backUp(t, backup, "--passphrase-file", "passphrase.txt")
	p.wantNoFailure(t)

	t.Run("a member with no quorum still gives a backup", func(t *testing.T) {
		for _, h := range s.Hosts[1:] {
			h.Run("systemctl", "stop", "etcd").Must(t)
		}
		s.Kkbundle("backup", "-f", "cluster.yaml", "-o", "last.tar.gz", "--plain").Want(t, 0, "no member of etcd is healthy")
	})

	check(t, s.Renew())
	require(t, "a restore that is killed goes on, and install does not", func(t *testing.T) {
		restore := s.restoreArgs(backup, "--passphrase-file", "passphrase.txt", "-y", "--kubeconfig-out", "kubeconfig-new")
		s.killAt(t, ": restore-etcd: ", restore...)
		s.install("--dry-run").Want(t, 4, "a restore is unfinished")
		s.Kkbundle(restore...).Must(t)
	})
	t.Run("the cluster is back", func(t *testing.T) {
		s.wantNodes(t, version, upstream.WithDocker, "node1", "node2", "node3")
		equal(t, "voting members", strings.Count(s.Hosts[2].Sh("set -a; . /etc/etcd.env; etcdctl member list").Must(t)+"\n", ", false\n"), 3)
		s.wantRestored(t, before)
	})
	t.Run("a running cluster's certificates are renewed", func(t *testing.T) { s.renewRunning(t, "node2", "node3") })
	t.Run("expired certificates are renewed", func(t *testing.T) { s.renewExpired(t, "node3", "node2") })
}
