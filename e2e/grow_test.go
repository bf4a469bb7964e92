//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestGrow adds etcd members, a control plane and a worker under a Service that must answer every poll, and loses etcd's data.
func TestGrow(t *testing.T) {
	s := newScenario(t, "", 4, upstream.Kubernetes)
	first, third := s.Hosts[0], s.Hosts[2]
	old := []*lab.Host{first, third}
	const balanced = "  controlPlaneEndpoint: {internalLoadbalancer: haproxy}\n"
	write(t, "cluster.yaml", withEtcdService(lab.ClusterFile(old...))+balanced)
	s.build(t, upstream.Manifest{Images: []string{upstream.HAProxy}})
	s.mustInstall(t)
	polls := s.poll(t, "node1", "node3")
	members := func() string { return first.Sh("set -a; . /etc/etcd.env; etcdctl member list").Must(t) }
	wantVoters := func(t *testing.T) {
		equal(t, "voting members", strings.Count(members()+"\n", ", false\n"), 3)
	}

	t.Run("a lone etcd that has lost its data is not started empty", func(t *testing.T) {
		first.Sh("systemctl stop etcd; mv /var/lib/etcd/member /root/member").Must(t)
		s.install("-y").Want(t, 4, "etcd's data is gone")
		first.Sh("mv /root/member /var/lib/etcd/member; systemctl start etcd").Must(t)
	})
	t.Run("etcd's folder cannot change", func(t *testing.T) {
		write(t, "moved.yaml", strings.Replace(read(t, "cluster.yaml"), "type: kubekey", "type: kubekey, dataDir: /data/etcd", 1))
		s.Kkbundle("install", "-a", s.bundle, "-f", "moved.yaml", "-y").Want(t, 4, "/data/etcd", "cannot become")
	})

	grown := strings.NewReplacer("control-plane: [node1]", "control-plane: [node1, node2]", "etcd: [node1]", "etcd: [node1, node2, node3]").
		Replace(withEtcdService(lab.ClusterFile(s.Hosts...))) + balanced
	t.Run("the cluster decides the version", func(t *testing.T) {
		write(t, "cluster.yaml", grown+"  kubernetes: {version: v1.35.0}\n")
		result := s.install("-y")
		result.Want(t, 4)
		contains(t, "the checks", unwrapped(result), "'kkbundle upgrade'")

		write(t, "cluster.yaml", grown)
		other, err := s.Bundle(upstream.Manifest{Kubernetes: "1.33.4", Images: []string{upstream.HAProxy}})
		check(t, err)
		result = s.Kkbundle("add", "nodes", "-a", other, "-f", "cluster.yaml", "-y")
		result.Want(t, 4)
		contains(t, "the checks", unwrapped(result), "the bundle lacks kubelet v"+upstream.Kubernetes)
	})

	require(t, "new hosts join, with a kill on the way", func(t *testing.T) {
		// The API server must restart for etcd's endpoints, which costs its two neighbours their leases, and haproxy for its new server.
		steady := func() string {
			return running(t, old, "containerd", "kubelet", "kube-proxy", "httpd") + running(t, old[:1], "etcd")
		}
		before := steady()
		contains(t, "the plan", unwrapped(s.install("--dry-run")), "learner", "restart kube-apiserver: change --etcd-servers", "restart haproxy")
		run := s.startInstall(t)
		check(t, run.WaitFor("node2: join-control-plane: join"))
		run.Kill()
		restarted := running(t, old, "kube-apiserver", "haproxy")
		s.Kkbundle("add", "nodes", "-a", s.bundle, "-f", "cluster.yaml", "-y").Must(t)
		s.install("--dry-run").Want(t, 0, nothingToDo)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3", "node4")
		wantVoters(t)
		equal(t, "the old hosts' processes", steady(), before)
		equal(t, "what the first run restarted", running(t, old, "kube-apiserver", "haproxy"), restarted)
	})
	t.Run("the old hosts follow", func(t *testing.T) {
		endpoints := []string{"https://10.77.0.11:2379", "https://10.77.0.12:2379", "https://10.77.0.13:2379"}
		contains(t, "the first API server", commandLine(t, first, "kube-apiserver"), endpoints...)
		contains(t, "the second", commandLine(t, s.Hosts[1], "kube-apiserver"), endpoints...)
		contains(t, "haproxy", third.Run("cat", "/etc/kubekey/haproxy/haproxy.cfg").Must(t), "10.77.0.12:6443")
		contains(t, "the hosts file", third.Run("getent", "hosts", "node4").Must(t), "10.77.0.14")
		served, err := servedCertificate(t, s)
		check(t, err)
		check(t, served.VerifyHostname("10.77.0.12"))
		s.greet(t, "node3", "node4")
		polls.wantNoFailure(t)
	})
	t.Run("a bad setting of etcd stops at the first member, which gets its old one back", func(t *testing.T) {
		others := running(t, s.Hosts[1:], "etcd")
		write(t, "bad.yaml", strings.Replace(grown, "type: kubekey", "type: kubekey, extraArgs: [ETCD_MAX_WALS=many]", 1))
		result := s.Kkbundle("install", "-a", s.bundle, "-f", "bad.yaml", "-y")
		result.Want(t, 1)
		contains(t, "the failure", unwrapped(result), "its old settings are back")
		first.Run("systemctl", "is-active", "etcd").Must(t)
		equal(t, "the other members", running(t, s.Hosts[1:], "etcd"), others)
	})
	t.Run("a member that has lost its data joins again", func(t *testing.T) {
		before := members()
		third.Sh("systemctl stop etcd; rm -r /var/lib/etcd/member").Must(t)
		s.mustInstall(t)
		wantVoters(t)
		if members() == before {
			t.Error("the member kept its identity")
		}
	})
	polls.wantNoFailure(t)
}
