//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// These scenarios are the failures that KubeKey's users report most.

// A siteRuntime is a container runtime that a host had before kkbundle came.
type siteRuntime struct {
	unit, command, socket string
	// url is its release, whose programs go to /usr/bin.
	url              string
	path, configured string
}

// crash installs the runtime, runs it and kills it, which leaves its socket behind.
func (r siteRuntime) crash(t *testing.T, s *scenario, h *lab.Host) {
	t.Helper()
	check(t, h.Copy(s.Upstream.File(r.url), "/tmp/runtime.tgz"))
	check(t, h.WriteFile(r.path, r.configured, 0o644))
	check(t, h.WriteFile("/etc/systemd/system/"+r.unit+".service",
		"[Service]\nType=notify\nDelegate=yes\nKillMode=process\nExecStart="+r.command+"\n[Install]\nWantedBy=multi-user.target\n", 0o644))
	h.Sh(`tar xzf /tmp/runtime.tgz --strip-components=1 -C /usr/bin; systemctl enable --now "$1"
		systemctl kill --signal=KILL "$1"
		while systemctl is-active "$1"; do sleep 0.1; done
		test -S "$2"`, r.unit, r.socket).Must(t)
}

func (r siteRuntime) wantCopyKept(t *testing.T, h *lab.Host) {
	t.Helper()
	equal(t, "the copy", h.Run("cat", "/var/lib/kkbundle/backup"+r.path).Output(), r.configured)
}

// wantRestored deletes the cluster, and checks that the runtime is the site's again.
func (r siteRuntime) wantRestored(t *testing.T, s *scenario, h *lab.Host) {
	t.Helper()
	s.Kkbundle("delete", "cluster", "-f", "cluster.yaml", "-y").Must(t)
	equal(t, r.path, h.Run("cat", r.path).Output(), r.configured)
	h.Sh(`systemctl is-enabled "$1"; systemctl start "$1"`, r.unit).Must(t)
}

// TestReportsContainerd is one host with capitals in its name, a containerd of its own and the remains of an etcd.
func TestReportsContainerd(t *testing.T) {
	const name, node = "ls.mIRQmxZ6", "ls.mirqmxz6"
	containerd := siteRuntime{
		unit: "containerd", command: "/usr/bin/containerd", socket: "/run/containerd/containerd.sock",
		url:  fmt.Sprintf("https://github.com/containerd/containerd/releases/download/v%[1]s/containerd-%[1]s-linux-amd64.tar.gz", upstream.Containerd),
		path: "/etc/containerd/config.toml", configured: `version = 2
root = "/data/volume/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri"]
[plugins."io.containerd.grpc.v1.cri"]
  max_concurrent_downloads = 7
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = false}
`,
	}
	s := newScenario(t, "", 1, upstream.Kubernetes)
	h := s.Hosts[0]
	file := strings.ReplaceAll(withEtcdService(lab.ClusterFile(h)), h.Name, name)
	write(t, "cluster.yaml", file)
	s.build(t, upstream.Manifest{})
	containerd.crash(t, s, h)
	h.Run("hostname", name).Must(t)
	const leftover = "ETCD_NAME=etcd-gone\nETCD_INITIAL_CLUSTER=etcd-gone=https://10.77.0.99:2380\nETCD_INITIAL_CLUSTER_STATE=existing\n"
	check(t, h.WriteFile("/etc/etcd.env", leftover, 0o644))
	const mistake = "/etc/systemd/system/etcd.service.d/site.conf"
	check(t, h.WriteFile(mistake, "[Service]\nEnvironment=ETCD_ENABLE_PPROF=sometimes\n", 0o644))

	t.Run("the plan shows what changes in containerd", func(t *testing.T) {
		s.install("--dry-run").Want(t, 0, containerd.path, "disabled_plugins", "SystemdCgroup", "config_path", "/var/lib/kkbundle/backup")
	})
	require(t, "a containerd that cannot start shows its log", func(t *testing.T) {
		h.Sh("mv /data/volume /data/away; touch /data/volume").Must(t)
		s.install("-y").Want(t, 1, "mkdir /data/volume: not a directory")
		h.Sh("rm /data/volume; mv /data/away /data/volume").Must(t)
	})
	require(t, "an etcd that cannot start shows its log", func(t *testing.T) {
		s.install("-y").Want(t, 1, "ETCD_ENABLE_PPROF")
		h.Sh(`rm "$1"; systemctl daemon-reload`, mistake).Must(t)
	})
	require(t, "the name gives a working node", func(t *testing.T) {
		s.mustInstall(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, node)
		s.greet(t, node, node)
	})
	t.Run("containerd keeps its other settings", func(t *testing.T) {
		h.Run("crictl", "info").Want(t, 0, `"maxConcurrentDownloads": 7`, `"SystemdCgroup": true`, "/data/volume/containerd")
		containerd.wantCopyKept(t, h)
	})
	t.Run("the leftover etcd.env is not taken for a cluster", func(t *testing.T) {
		members := h.Sh("set -a; . /etc/etcd.env; etcdctl member list").Must(t)
		contains(t, "etcd's members", members, h.Address+":2380")
		lacks(t, "etcd's members", members, "etcd-gone", "\n")
	})
	testRetries(t, s, file)
	wantNoReset(t, read(t, installLog))
	t.Run("delete cluster restores the host", func(t *testing.T) {
		containerd.wantRestored(t, s, h)
		h.Run("test", "-d", "/data/volume/containerd/io.containerd.content.v1.content").Must(t)
		equal(t, "etcd.env", h.Run("cat", "/etc/etcd.env").Output(), leftover)
		equal(t, "the host's name", h.Run("hostname").Must(t), name)
	})
}

var kubectlApply = regexp.MustCompile(`(?m)\$ .*/usr/local/bin/kubectl .* apply `)

// testRetries adds addons to a cluster whose first host runs etcd as a service.
func testRetries(t *testing.T, s *scenario, file string) {
	applies := func() int { return len(kubectlApply.FindAllString(read(t, installLog), -1)) }
	t.Run("a refused addon is not tried again", func(t *testing.T) {
		before := applies()
		write(t, "cluster.yaml", file+configMapAddon(t, "refused", "not a key"))
		s.install("-y").Want(t, 1, "a valid config key")
		equal(t, "tries", applies()-before, 1)
	})
	t.Run("an apply during which etcd times out is tried again", func(t *testing.T) {
		before := applies()
		write(t, "cluster.yaml", file+configMapAddon(t, "patient", "state")+
			"      preInstall: [{name: stall, bash: systemctl kill --signal=STOP etcd}]\n")
		run := s.startInstall(t)
		check(t, run.WaitFor(": addons: apply "))
		for applies() < before+2 {
			select {
			case <-run.Done():
				s.Hosts[0].Run("systemctl", "kill", "--signal=CONT", "etcd").Must(t)
				t.Fatalf("the run ended after %d tries:\n%s", applies()-before, run.Output())
			case <-time.After(200 * time.Millisecond):
			}
		}
		s.Hosts[0].Run("systemctl", "kill", "--signal=CONT", "etcd").Must(t)
		run.Wait().Must(t)
		equal(t, "the addon", s.get(t, "{.data.state}", "configmap", "patient"), "applied")
	})
}

// TestReportsDocker is one host whose Docker has crashed, uses cgroupfs and does not know the registry.
func TestReportsDocker(t *testing.T) {
	const version = "1.21.2"
	docker := siteRuntime{
		unit: "docker", command: "/usr/bin/dockerd", socket: "/run/docker.sock", url: upstream.DockerURL,
		path: "/etc/docker/daemon.json", configured: `{"exec-opts": ["native.cgroupdriver=cgroupfs"], "labels": ["owner=site"]}` + "\n",
	}
	s := newScenario(t, "", 1, version)
	h := s.Hosts[0]
	write(t, "cluster.yaml", withEtcdService(lab.ClusterFile(h)))
	s.build(t, upstream.Manifest{Kubernetes: version, Runtime: upstream.WithDocker})
	check(t, h.InstallPackages("iptables", "conntrack"))
	docker.crash(t, s, h)
	const theirs = "/var/lib/docker/volumes/theirs/_data/file"
	check(t, h.WriteFile(theirs, "theirs", 0o644))
	const settings = "{{.CgroupDriver}} {{.Labels}}"

	result := s.install("-y")
	result.Must(t)
	contains(t, "the plan", result.Stdout, docker.path, "exec-opts", "/var/lib/kkbundle/backup")
	s.wantNodes(t, version, upstream.WithDocker, "node1")
	s.wantImagesFrom(t, embeddedRegistry+"/")
	s.wantDNS(t)
	equal(t, "Docker's settings", h.Run("docker", "info", "--format", settings).Must(t), "systemd [owner=site]")
	docker.wantCopyKept(t, h)
	wantNoReset(t, read(t, installLog))

	const later, renamed = "ghcr.io/acme/web:1", embeddedRegistry + "/acme/web:1"
	pushed := s.Kkbundle("push", "-a", s.shellBundle(t, "later.tar.gz", later, "docker.io/acme/db:1"), "-f", "cluster.yaml").Must(t)
	contains(t, "the output", pushed, "pods must name "+later+" as "+renamed)
	lacks(t, "the output", pushed, "acme/db")
	s.wantNewPod(t, "renamed", "node1", renamed)
	s.wantNewPod(t, "hub", "node1", "acme/db:1")

	docker.wantRestored(t, s, h)
	equal(t, "Docker's settings", h.Run("docker", "info", "--format", settings).Must(t), "cgroupfs [owner=site]")
	equal(t, "their volume", h.Run("cat", theirs).Output(), "theirs")
}
