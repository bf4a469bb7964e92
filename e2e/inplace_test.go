//go:build e2e

package e2e

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// threeControlPlanes returns a Cluster file for four hosts, the last of them the worker.
func threeControlPlanes(hosts []*lab.Host, etcdService bool) string {
	file := strings.NewReplacer("control-plane: [node1]", "control-plane: [node1, node2, node3]", "worker: [node2, node3, node4]", "worker: [node4]").Replace(lab.ClusterFile(hosts...))
	if etcdService {
		file = strings.Replace(withEtcdService(file), "etcd: [node1]", "etcd: [node1, node2, node3]", 1)
	}
	return file
}

// timed runs kkbundle to its success, and logs how long the cluster took to work. docs/design/performance.md has these times.
func (s *scenario) timed(t *testing.T, args ...string) lab.Result {
	t.Helper()
	start := time.Now()
	result := s.StartKkbundle(lab.Command{Args: args, Timeout: time.Hour}).Wait()
	result.Must(t)
	t.Logf("time to a working cluster: %s", time.Since(start).Round(time.Second))
	return result
}

// wantSettled checks that no command finds anything wrong, or left to do.
func (s *scenario) wantSettled(t *testing.T) {
	t.Helper()
	s.install("--dry-run").Want(t, 0, nothingToDo)
	s.Kkbundle("status", "-f", "cluster.yaml").Must(t)
}

func (s *scenario) wantSecret(t *testing.T, namespace string) {
	t.Helper()
	equal(t, "the Secret", s.cluster.Kubectl("-n", namespace, "get", "secret", "kept", "-o", "go-template={{.data.text | base64decode}}").Must(t), keptSecret)
}

// deadWebhook fails closed on everything, and has no pod.
const deadWebhook = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
  - name: dead.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig: {service: {namespace: policy, name: absent}}
    rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}]
`

const webhookScope = "{.metadata.annotations.kkbundle\\.dev/before-exemption}{.webhooks[*].rules}{.webhooks[*].namespaceSelector}{.webhooks[*].failurePolicy}"

// withDeadWebhook has deadWebhook in the cluster while do takes a backup. It returns the check that a restore has left it as it was.
func (s *scenario) withDeadWebhook(t *testing.T, do func()) (wantAsItWas func(*testing.T)) {
	t.Helper()
	object := []string{"validatingwebhookconfiguration", "dead"}
	remove := func(t *testing.T) { s.cluster.Kubectl(append([]string{"delete"}, object...)...).Must(t) }
	check(t, s.cluster.Apply(deadWebhook))
	before := s.get(t, webhookScope, object...)
	do()
	remove(t)
	return func(t *testing.T) {
		t.Helper()
		equal(t, "the webhook", s.get(t, webhookScope, object...), before)
		remove(t)
	}
}

func TestInPlaceStacked(t *testing.T) { testInPlace(t, false) }
func TestInPlaceService(t *testing.T) { testInPlace(t, true) }

func testInPlace(t *testing.T, etcdService bool) {
	const takeBackup = "sleep 1; systemctl start backup-etcd.service; ls -d " + backupDir + "/etcd-2* | tail -n 1"
	s := newScenario(t, "", 4, upstream.Kubernetes)
	write(t, "cluster.yaml", threeControlPlanes(s.Hosts, etcdService))
	s.build(t, upstream.Manifest{Images: []string{upstream.HAProxy}})
	s.install("-y").Must(t)
	node1, node2, node3, node4 := s.Hosts[0], s.Hosts[1], s.Hosts[2], s.Hosts[3]
	restore := []string{"restore", "--in-place", "-f", "cluster.yaml", "-y"}
	revision := func(t *testing.T, name string) int {
		n, err := strconv.Atoi(s.cluster.Kubectl("create", "configmap", name, "-o", "jsonpath={.metadata.resourceVersion}").Must(t))
		check(t, err)
		return n
	}
	lacks(t, "the worker's connections past its haproxy", node4.Sh("ss -tnp dst "+node1.Address+":6443").Must(t), "kubelet", "kube-proxy")
	p := s.poll(t, "node4")
	s.cluster.Kubectl("create", "namespace", "shop").Must(t)
	s.cluster.Kubectl("-n", "shop", "create", "secret", "generic", "kept", "--from-literal=text="+keptSecret).Must(t)
	s.cluster.Kubectl("-n", "shop", "create", "deployment", "till", "--image", s.cluster.Image, "--", "sh", "-c", "trap exit TERM; sleep 86400 & wait").Must(t)
	s.await(t, "1", "{.status.readyReplicas}", "-n", "shop", "deployment", "till")
	good := node1.Sh(takeBackup).Must(t) + "/backup.tar.gz"

	require(t, "a deleted namespace", func(t *testing.T) {
		damaged := node2.Sh(takeBackup).Must(t) + "/backup.tar.gz"
		node2.Run("truncate", "-s", "-100", damaged).Must(t)
		s.cluster.Kubectl("delete", "namespace", "shop").Must(t)
		later := revision(t, "later")
		s.Kkbundle(append(restore, "--dry-run")...).Want(t, 0, "passed over: node2:"+damaged, "newest good backup is node1:"+good, "another backup", " ago")
		s.Kkbundle(append(restore, "node2:"+damaged)...).Want(t, 3, "damaged")
		s.timed(t, restore...)
		p.wantNoFailure(t)
		s.wantSecret(t, "shop")
		check(t, s.Eventually(lab.Timeout, func() error {
			return s.cluster.Kubectl("-n", "shop", "exec", "deployment/till", "--", "sh", "-c", ":").Err()
		}))
		if now := revision(t, "later"); now <= later {
			t.Errorf("the revision was %d and is %d", later, now)
		}
		equal(t, "what is beside the data", node1.Run("ls", "/var/lib/etcd/member").Must(t), "snap\nwal")
		node1.Sh("ls " + backupDir + "/etcd-*-before-restore-*.tar.gz").Must(t)
		s.wantSettled(t)
	})

	require(t, "killed at each step, with a webhook that fails closed and a node that the backup lacks", func(t *testing.T) {
		node4.Run("systemctl", "stop", "kubelet").Must(t)
		s.cluster.Kubectl("delete", "node", "node4").Must(t)
		wantWebhook := s.withDeadWebhook(t, func() { s.Kkbundle("backup", "-f", "cluster.yaml", "--plain", "-o", "lab.tar.gz").Must(t) })
		later := revision(t, "latest")
		for _, step := range []string{"stage", "save", "claim", "stop", "swap", "start", "webhooks", "kubelets"} {
			s.killAt(t, ": "+step+": ", append(restore, "lab.tar.gz")...)
		}
		s.install("--dry-run").Want(t, 4, "'kkbundle restore --in-place' is unfinished")
		s.Kkbundle("status", "-f", "cluster.yaml").Want(t, 1, "is unfinished")
		s.Kkbundle(restore...).Want(t, 0, "goes on with the restore of lab.tar.gz", "dead.example.com")
		wantWebhook(t)
		if now := revision(t, "latest"); now <= later {
			t.Errorf("the revision was %d and is %d", later, now)
		}
		s.greet(t, "node4", "node1")
		s.wantSettled(t)
	})

	require(t, "a node that has left and joined again since the backup gets its old CIDR back", func(t *testing.T) {
		cidr := func() string { return s.get(t, "{.spec.podCIDR}", "node", "node4") }
		old := cidr()
		node1.Sh(takeBackup).Must(t)
		s.deleteNode("node4", "-y").Must(t)
		s.install("-y").Must(t)
		lacks(t, "its new CIDR", cidr(), old)
		s.greet(t, "node1", "node4")
		s.killAt(t, ": stop: ", restore...)
		s.Kkbundle(restore...).Must(t)
		equal(t, "its CIDR", cidr(), old)
		s.greet(t, "node1", "node4")
		s.wantSettled(t)
	})

	stopMember := "systemctl stop kubelet; crictl stop $(crictl ps -q --name '^etcd$'); "
	if etcdService {
		stopMember = "systemctl stop etcd; "
	}
	require(t, "install replaces one broken member", func(t *testing.T) {
		p := startPoller(t, node4, s.get(t, "{.spec.clusterIP}", "service", "polled"), "answered")
		revision(t, "unharmed")
		node1.Sh(stopMember + "dd if=/dev/urandom of=/var/lib/etcd/member/snap/db bs=4096 count=8 conv=notrunc; systemctl start kubelet").Must(t)
		s.timed(t, s.installArgs()...).Want(t, 0, "replace this member of etcd")
		node2.Sh(stopMember + "rm -r /var/lib/etcd/member").Must(t)
		s.killAt(t, "node2: etcd: replace this member", s.installArgs()...)
		s.install("-y").Must(t)
		p.wantNoFailure(t)
		node1.Run("kubectl", "get", "configmap", "unharmed").Must(t)
		s.through(t, upstream.Kubernetes, "https://"+node3.Address+":6443")
		s.wantSettled(t)
	})

	require(t, "one of three hosts is left", func(t *testing.T) {
		node3.Sh(takeBackup).Must(t)
		revision(t, "abandoned")
		node1.Run("systemctl", "stop", "ssh").Must(t)
		s.Kkbundle(restore...).Want(t, 4, "would go on with the old data")
		check(t, node1.Stop())
		check(t, node2.Stop())
		s.timed(t, restore...).Want(t, 0, "restored without node1, node2")
		s.wantSecret(t, "shop")
		revision(t, "since")
		s.greet(t, "node4", "node3")
	})

	t.Run("the others come back with the old data", func(t *testing.T) {
		check(t, node1.Restart())
		check(t, node2.Restart())
		s.Kkbundle("status", "-f", "cluster.yaml").Want(t, 1, "missed a restore")
		s.timed(t, s.installArgs()...)
		for _, h := range s.Hosts[:3] {
			h.Run("kubectl", "get", "configmap", "since", "abandoned").Want(t, 1, "since ", `"abandoned" not found`)
		}
		s.wantSettled(t)
	})
}
