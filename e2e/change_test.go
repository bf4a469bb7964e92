//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// running lists what runs on the hosts of these programs, by process id. Containers' processes are among a host's.
func running(t *testing.T, hosts []*lab.Host, programs ...string) (all string) {
	t.Helper()
	for _, h := range hosts {
		all += h.Name + ": " + h.Sh(`for p; do echo "$p=$(pidof "$p")"; done`, programs...).Must(t) + "\n"
	}
	return all
}

func commandLine(t *testing.T, h *lab.Host, program string) string {
	t.Helper()
	return h.Run("ps", "-ww", "-o", "args=", "-C", program).Must(t)
}

func (s *scenario) systemMap(t *testing.T, name string) string {
	t.Helper()
	return s.get(t, "{.data}", "configmap", name, "-n", "kube-system")
}

var everyProgram = []string{"containerd", "etcd", "kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "httpd"}

// changedSettings are those of TestChange.
const changedSettings = `  kubernetes:
    maxPods: 57
    audit: {enabled: true}
    apiserverArgs: [service-node-port-range=20000-22000]
    schedulerArgs: [kube-api-burst=88]
    kubeletArgs: [--node-labels=example.com/from=arguments]
    kubeletConfiguration: {containerLogMaxFiles: 7, featureGates: {ImageVolume: true}}
    kubeProxyConfiguration: {metricsBindAddress: "0.0.0.0:10349"}
  dns: {dnsEtcHosts: 10.77.0.201 pods.lab.test}
  registry: {auths: {other.test: {username: puller, password: not-for-logs}}}
`

// TestChange changes the settings of two control planes and a worker, under a Service that must answer every poll.
func TestChange(t *testing.T) {
	s := newScenario(t, "", 3, upstream.Kubernetes)
	first, second, worker := s.Hosts[0], s.Hosts[1], s.Hosts[2]
	plain := strings.Replace(lab.ClusterFile(s.Hosts...), "control-plane: [node1]", "control-plane: [node1, node2]", 1)
	write(t, "cluster.yaml", plain+"  registry: {insecureRegistries: [old.test]}\n"+configMapAddon(t, "early", "key"))
	s.build(t, upstream.Manifest{Images: []string{upstream.HAProxy}})
	s.released(t, s.installArgs()...).Must(t)
	polls := s.poll(t, "node2", "node3")

	require(t, "the released kkbundle's cluster gets today's defaults", func(t *testing.T) {
		contains(t, "the plan", unwrapped(s.install("--dry-run")), "is not set: haproxy", "set --initial-cluster-state to existing", "pulls need a node's certificate")
		s.mustInstall(t)
		contains(t, "the worker's endpoint", worker.Run("getent", "hosts", "lb.kubesphere.local").Must(t), "127.0.0.1")
		contains(t, "etcd", commandLine(t, first, "etcd"), "--initial-cluster-state=existing", "--cipher-suites")
		polls.wantNoFailure(t)
	})

	t.Run("what cannot change is refused, all at once", func(t *testing.T) {
		write(t, "fixed.yaml", strings.NewReplacer("plugin: bridge", "plugin: bridge, kubeServiceCIDR: 10.96.0.0/16", "node3", "renamed", "[node1, node2]", "[node1]").Replace(plain)+
			"  controlPlaneEndpoint: {domain: other.test}\n  kubernetes: {dnsDomain: other, nodeCidrMaskSize: 25, disableKubeProxy: true}\n")
		result := s.Kkbundle("install", "-a", s.bundle, "-f", "fixed.yaml", "-y")
		result.Want(t, 4)
		contains(t, "the checks", unwrapped(result), "kubeServiceCIDR is 10.96.0.0/16", "Services and certificates have addresses", "dnsDomain is other",
			"nodeCidrMaskSize is 25", "disableKubeProxy is true", "cannot become other.test", "cannot be renamed", "it is a control plane")
	})

	t.Run("a certificate's name comes and goes with no restart", func(t *testing.T) {
		before, file := running(t, s.Hosts, everyProgram...), read(t, "cluster.yaml")
		for _, added := range []string{"  kubernetes: {apiserverCertExtraSans: [api.lab.test]}\n", ""} {
			write(t, "cluster.yaml", file+added)
			s.install("-y").Must(t)
			served, err := servedCertificate(t, s)
			check(t, err)
			equal(t, "served", served.VerifyHostname("api.lab.test") == nil, added != "")
			equal(t, "in kubeadm-config", strings.Contains(s.systemMap(t, "kubeadm-config"), "api.lab.test"), added != "")
		}
		equal(t, "processes", running(t, s.Hosts, everyProgram...), before)
	})

	require(t, "many settings, with a kill on the way", func(t *testing.T) {
		second.Sh(`sed -i '/- kube-scheduler$/a\    - --kube-api-qps=33' /etc/kubernetes/manifests/kube-scheduler.yaml`).Must(t)
		untouched := running(t, s.Hosts, "etcd", "httpd")
		write(t, "cluster.yaml", plain+changedSettings+configMapAddon(t, "late", "key"))
		contains(t, "the plan", unwrapped(s.install("--dry-run")), "restart kube-apiserver: ", "set --service-node-port-range to 20000-22000",
			"restart the kubelet: ", "change maxPods from 110 to 57", "restart containerd.service", "restart kube-proxy", "addon early")
		run := s.startInstall(t)
		check(t, run.WaitFor("node2: settings: restart kube-apiserver"))
		check(t, s.Eventually(lab.Timeout, func() error {
			return second.Run("grep", "-q", "audit-log", "/etc/kubernetes/manifests/kube-apiserver.yaml").Err()
		}))
		run.Kill()
		contains(t, "the first host, whose turn is over", commandLine(t, first, "kube-scheduler"), "--kube-api-burst=88")
		lacks(t, "the worker, whose turn has not come", commandLine(t, worker, "kubelet"), "example.com")
		done := running(t, s.Hosts[:1], "containerd", "kubelet", "kube-apiserver")
		s.mustInstall(t, "not-for-logs")
		equal(t, "the first host's processes", running(t, s.Hosts[:1], "containerd", "kubelet", "kube-apiserver"), done)
		equal(t, "etcd and the workload", running(t, s.Hosts, "etcd", "httpd"), untouched)
	})
	t.Run("each has its effect", func(t *testing.T) { wantChanged(t, s) })

	good := read(t, "cluster.yaml")
	for _, bad := range []struct{ program, old, text, log string }{
		{"kube-apiserver", "apiserverArgs: [", "apiserverArgs: [no-such-flag=1, ", "no-such-flag"},
		{"kubelet", "containerLogMaxFiles: 7", "containerLogMaxFiles: 1", "containerLogMaxFiles"},
		{"kube-proxy", "0.0.0.0:10349", "nowhere", "nowhere"},
	} {
		t.Run("a bad setting of "+bad.program+" stops at the first host, which gets its old one back", func(t *testing.T) {
			others := running(t, s.Hosts[1:], bad.program)
			write(t, "cluster.yaml", strings.Replace(good, bad.old, bad.text, 1))
			result := s.install("-y")
			result.Want(t, 1)
			contains(t, "the failure", unwrapped(lab.Result{Stdout: result.Stderr}), "its old settings are back", bad.log)
			equal(t, "the other hosts' processes", running(t, s.Hosts[1:], bad.program), others)
			write(t, "cluster.yaml", good)
			check(t, s.Eventually(lab.Timeout, func() error { return s.Kkbundle("status", "-f", "cluster.yaml").Err() }))
			lacks(t, "the next plan", s.install("--dry-run").Must(t), "restart", "update")
		})
	}
	polls.wantNoFailure(t)
}

// unwrapped returns a command's output on one line.
func unwrapped(result lab.Result) string { return strings.Join(strings.Fields(result.Output()), " ") }

func wantChanged(t *testing.T, s *scenario) {
	second, worker := s.Hosts[1], s.Hosts[2]
	s.cluster.Kubectl("create", "service", "nodeport", "low", "--tcp=80", "--node-port=20080").Must(t)
	for _, h := range s.Hosts[:2] {
		contains(t, h.Name, commandLine(t, h, "kube-apiserver"), "20000-22000")
		h.Run("test", "-s", "/var/log/kubernetes/audit/audit.log").Must(t)
	}
	contains(t, "the scheduler, with its flag added by hand", commandLine(t, second, "kube-scheduler"), "--kube-api-burst=88", "--kube-api-qps=33")
	equal(t, "pods", s.get(t, "{.items[*].status.capacity.pods}", "nodes"), "57 57 57")
	contains(t, "the kubelet", commandLine(t, worker, "kubelet"), "example.com/from=arguments")
	contains(t, "the kubelet", s.cluster.Kubectl("get", "--raw", "/api/v1/nodes/node3/proxy/configz").Must(t), `"containerLogMaxFiles":7`, `"ImageVolume":true`)
	equal(t, "kube-proxy", s.Run("curl", "-fsS", "http://"+worker.Address+":10349/proxyMode").Must(t), "iptables")
	contains(t, "kubeadm-config", s.systemMap(t, "kubeadm-config"), "20000-22000", "k8s-audit-log")
	contains(t, "kubelet-config", s.systemMap(t, "kubelet-config"), "maxPods: 57")
	contains(t, "the worker's way to the API", worker.Sh("getent hosts lb.kubesphere.local; pidof haproxy").Must(t), "127.0.0.1")
	contains(t, "containerd", worker.Run("cat", "/etc/containerd/config.toml").Must(t), "puller")
	worker.Sh("cd /etc/containerd/certs.d; cmp old.test/hosts.toml _default/hosts.toml").Must(t)
	s.cluster.Kubectl("get", "configmap", "early", "late").Must(t)
	s.cluster.Kubectl("exec", "deployment/polled", "--", "busybox", "nslookup", "-type=a", "pods.lab.test.").Want(t, 0, "10.77.0.201")
}

// TestChangeOnDocker changes and removes settings on the oldest kind of cluster.
func TestChangeOnDocker(t *testing.T) {
	const version = "1.21.2"
	s := newScenario(t, "", 1, version)
	h := s.Hosts[0]
	write(t, "cluster.yaml", lab.ClusterFile(h)+`  registry: {insecureRegistries: [old.test]}
  kubernetes: {apiserverArgs: ["enable-admission-plugins=NodeRestriction,AlwaysPullImages"], kubeletConfiguration: {authentication: {webhook: {cacheTTL: 7m}}}}
`)
	s.build(t, upstream.Manifest{Kubernetes: version, Runtime: upstream.WithDocker})
	s.mustInstall(t)

	write(t, "cluster.yaml", lab.ClusterFile(h)+"  kubernetes: {masqueradeAll: true, featureGates: {EphemeralContainers: true}}\n")
	s.mustInstall(t)
	contains(t, "the API server, with kubeadm's default again", commandLine(t, h, "kube-apiserver")+" ", "--enable-admission-plugins=NodeRestriction ")
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		contains(t, program, commandLine(t, h, program), "EphemeralContainers=true")
	}
	contains(t, "the kubelet", s.cluster.Kubectl("get", "--raw", "/api/v1/nodes/node1/proxy/configz").Must(t), `"cacheTTL":"2m0s"`, `"EphemeralContainers":true`)
	contains(t, "kubelet-config", s.systemMap(t, "kubelet-config-1.21"), "EphemeralContainers")
	contains(t, "kube-proxy", s.systemMap(t, "kube-proxy"), "masqueradeAll: true")
	lacks(t, "Docker", h.Run("docker", "info").Must(t), "old.test")

	corefile := s.systemMap(t, "coredns")
	write(t, "bad.yaml", read(t, "cluster.yaml")+"  dns: {coredns: {additionalConfigs: nosuchplugin}}\n")
	result := s.Kkbundle("install", "-a", s.bundle, "-f", "bad.yaml", "-y")
	result.Want(t, 1)
	contains(t, "the failure", unwrapped(result), "its old settings are back", "Unknown directive")
	equal(t, "the Corefile", s.systemMap(t, "coredns"), corefile)
	s.install("--dry-run").Want(t, 0, nothingToDo)
}
