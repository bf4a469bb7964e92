//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

func rollbackArgs(old string) []string {
	return []string{"upgrade", "--rollback", "-a", old, "-f", "cluster.yaml", "-y"}
}

const dataStays = "etcd's data stays as it is"

var fourNodes = []string{"node1", "node2", "node3", "node4"}

// TestRollbackStages stops an upgrade of three control planes at each of its stages, and rolls it back under a Service that must answer every poll.
func TestRollbackStages(t *testing.T) {
	const from, to, next = "1.33.4", upstream.Kubernetes, "new.tar.gz"
	s := newScenario(t, "", 4, to)
	write(t, "cluster.yaml", threeControlPlanes(s.Hosts, false))
	images := []string{upstream.HAProxy}
	s.build(t, upstream.Manifest{Kubernetes: from, Images: images})
	s.install("-y").Must(t)
	old := s.bundle
	s.Kkbundle(rollbackArgs(old)...).Want(t, 4, "no upgrade to roll back")
	check(t, s.WriteManifest("new.yaml", upstream.Manifest{Images: images}))
	s.Build("-m", "new.yaml", "-f", "cluster.yaml", "-o", next).Must(t)
	p := s.poll(t, fourNodes...)
	for i, stage := range []string{
		"/fetch: ",
		"node2: v" + to + "/control-plane: upgrade kube-apiserver",
		"/system-pods: ",
		"node2: v" + to + "/control-plane-node: wait",
		"/workers-1: wait",
	} {
		require(t, strings.TrimSpace(strings.ReplaceAll(stage, "/", " ")), func(t *testing.T) {
			s.killAt(t, stage, "upgrade", "-a", next, "-f", "cluster.yaml", "-y")
			since := fmt.Sprint("since-", i)
			check(t, s.Eventually(lab.Timeout, func() error { return s.Hosts[2].Run("kubectl", "create", "configmap", since).Err() }))
			s.timed(t, rollbackArgs(old)...).Want(t, 0, dataStays)
			p.wantNoFailure(t)
			s.cluster.Kubectl("get", "configmap", since).Must(t)
			s.wantUpgraded(t, old, from, upstream.WithContainerd, fourNodes...)
		})
	}
	s.Kkbundle(rollbackArgs(old)...).Want(t, 0, nothingToDo)
}

// TestRollbackFinished takes back a finished upgrade of Kubernetes, containerd, an addon and etcd's service, whose data is turned back from 3.6 to 3.5.
func TestRollbackFinished(t *testing.T) {
	const from, to, next = "1.33.4", upstream.Kubernetes, "new.tar.gz"
	const addon = "{apiVersion: v1, kind: ConfigMap, metadata: {name: addon, namespace: default}, data: {release: old}}\n"
	s := newScenario(t, "", 4, to)
	write(t, "cluster.yaml", threeControlPlanes(s.Hosts, true)+"  addons: [{name: addon, sources: {yaml: {path: [addon.yaml]}}}]\n")
	write(t, "addon.yaml", addon)
	images := []string{upstream.HAProxy}
	s.build(t, upstream.Manifest{Kubernetes: from, Etcd: upstream.OldEtcd, Images: images}, "cluster.yaml", "addon.yaml")
	s.install("-y").Must(t)
	old := s.bundle
	dnsImage := func(t *testing.T) string {
		return s.get(t, "{.spec.template.spec.containers[0].image}", "-n", "kube-system", "deployment", "coredns")
	}
	oldDNS := dnsImage(t)
	p := s.poll(t, fourNodes...)
	replace(t, "addon.yaml", "old", "new")
	check(t, s.WriteManifest("new.yaml", upstream.Manifest{Runtime: upstream.WithContainerd2, Images: images}))
	s.Build("-m", "new.yaml", "-f", "cluster.yaml", "-o", next).Must(t)
	want := func(t *testing.T, bundle, version string, runtime upstream.Runtime, etcd, release string) {
		t.Helper()
		p.wantNoFailure(t)
		s.wantUpgraded(t, bundle, version, runtime, fourNodes...)
		equal(t, "the addon", s.get(t, "{.data.release}", "configmap", "addon"), release)
		for _, h := range s.Hosts[:3] {
			h.Sh("set -a; . /etc/etcd.env; etcdctl endpoint status").Want(t, 0, etcd)
		}
		s.wantSecret(t, "default")
	}
	s.upgrade(next, "-y").Must(t)
	s.cluster.Kubectl("create", "secret", "generic", "kept", "--from-literal=text="+keptSecret).Must(t)
	require(t, "back", func(t *testing.T) {
		s.Kkbundle(rollbackArgs(next)...).Want(t, 4, "v"+from, "nothing was changed")
		s.Kkbundle("restore", "--in-place", "-f", "cluster.yaml", "--dry-run").Want(t, 0, "newest good backup")
		s.Kkbundle(append(rollbackArgs(old), "--dry-run")...).Want(t, 0, dataStays, "turn its data into that of 3.5", "drain")
		start := time.Now()
		for _, step := range []string{"etcd-downgrade: ", "node2: etcd: restart", "nodes-1: install containerd"} {
			s.killAt(t, step, rollbackArgs(old)...)
		}
		s.upgrade(next, "-y").Want(t, 4, "'kkbundle upgrade --rollback' is unfinished")
		s.StartKkbundle(lab.Command{Args: rollbackArgs(old), Timeout: time.Hour}).Wait().Must(t)
		t.Logf("time to a working cluster, with three kills: %s", time.Since(start).Round(time.Second))
		want(t, old, from, upstream.WithContainerd, upstream.OldEtcd, "old")
		equal(t, "CoreDNS", dnsImage(t), oldDNS)
	})
	t.Run("and up again", func(t *testing.T) {
		s.upgrade(next, "-y").Must(t)
		want(t, next, to, upstream.WithContainerd2, upstream.Etcd, "new")
	})
}

// TestRollbackData has one control plane. Its upgrade is taken back with no API server, and then from two minors on, which takes etcd's data back too.
func TestRollbackData(t *testing.T) {
	const from, hop, to, next = upstream.TwoMinorsBack, "1.33.4", upstream.Kubernetes, "new.tar.gz"
	s := newScenario(t, "", 2, hop)
	write(t, "cluster.yaml", lab.ClusterFile(s.Hosts...))
	s.build(t, upstream.Manifest{Kubernetes: from})
	s.install("-y").Must(t)
	old := s.bundle
	check(t, s.WriteManifest("new.yaml", upstream.Manifest{Upgrades: []string{hop}}))
	s.Build("-m", "new.yaml", "-f", "cluster.yaml", "-o", next).Must(t)
	p := s.poll(t, "node1", "node2")
	upgrade := []string{"upgrade", "-a", next, "-f", "cluster.yaml", "-y"}
	require(t, "the API server is down", func(t *testing.T) {
		s.killAt(t, "/control-plane: upgrade kube-controller-manager", upgrade...)
		s.cluster.Kubectl("create", "secret", "generic", "kept", "--from-literal=text="+keptSecret).Must(t)
		s.Hosts[0].Sh("sed -i 's/--allow-privileged=true/--no-such-flag/' /etc/kubernetes/manifests/kube-apiserver.yaml; crictl stop -t 1 $(crictl ps -q --name kube-apiserver)").Must(t)
		s.Kkbundle(upgrade...).Want(t, 4, "--rollback")
		s.timed(t, rollbackArgs(old)...).Want(t, 0, dataStays)
		p.wantNoFailure(t)
		s.wantSecret(t, "default")
		s.wantUpgraded(t, old, from, upstream.WithContainerd, "node1", "node2")
	})
	t.Run("two minors", func(t *testing.T) {
		s.upgrade(next, "-y").Must(t)
		p.wantNoFailure(t)
		s.cluster.Kubectl("create", "configmap", "since").Must(t)
		s.Kkbundle(append(rollbackArgs(old), "--dry-run")...).Want(t, 0, "etcd's data goes back", "is lost")
		s.killAt(t, ": stage: ", rollbackArgs(old)...)
		s.timed(t, rollbackArgs(old)...)
		s.wantSecret(t, "default")
		s.cluster.Kubectl("get", "configmap", "since").Want(t, 1, "NotFound")
		s.wantUpgraded(t, old, from, upstream.WithContainerd, "node1", "node2")
		s.fetch(t, "node2", "http://polled.default.svc.cluster.local", "answered")
		failed := p.failures()
		t.Logf("%d polls failed, from %s", len(failed), strings.Join(append(failed[:min(len(failed), 1)], failed[max(len(failed)-1, 0):]...), " to "))
	})
}
