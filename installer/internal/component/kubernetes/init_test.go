package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

type lines = []string

const (
	etcdService = "etcd: {type: kubekey}\nroleGroups: {control-plane: [cp1, cp2], worker: [w1], etcd: [e1]}"
	haproxy     = "controlPlaneEndpoint: {internalLoadbalancer: haproxy}\n"
	noProxy     = "kubernetes: {disableKubeProxy: true}"
	awaitAPI    = "wait for the API server"
	hastenDNS   = "cp1: PATCH /apis/apps/v1/namespaces/kube-system/deployments/coredns ..."
)

// joining has kubeadm make a node of a host, after it has failed in these ways.
func joining(name string, failures ...error) func(*clustertest.Cluster) {
	return func(c *clustertest.Cluster) {
		c.When(name+": kubeadm", func() (err error) {
			if len(failures) > 0 {
				err, failures = failures[0], failures[1:]
				return err
			}
			c.On(name).Join()
			return nil
		})
	}
}

func kubeadmSays(text string) error {
	return &remote.CommandError{Line: "kubeadm", Reason: "exit status 1", Tail: text}
}

// stopAPI keeps a host's API server from being ready for some seconds.
func stopAPI(name string) func(*clustertest.Cluster) {
	return func(c *clustertest.Cluster) {
		c.On(name).APIVersion = ""
		c.After(10*time.Second, func() { c.On(name).APIVersion = clustertest.Version })
	}
}

func TestInit(t *testing.T) {
	const (
		run        = "cp1: kubeadm init --skip-phases=preflight --skip-token-print --skip-certificate-key-print"
		proxyRoles = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings/kube-proxy"
		begun      = "cp1: record joining"
		ended      = "cp1: record joined"
	)
	fresh := lines{"cp1"}
	first := lines{"initialise the cluster with kubeadm init, at Kubernetes " + clustertest.Version, awaitAPI}
	again := lines{"finish the kubeadm init that was interrupted", awaitAPI}
	interrupted := func(made ...string) func(*clustertest.Cluster) {
		return func(c *clustertest.Cluster) {
			c.InitNode.Facts.State.Membership = state.Joining
			c.On("cp1").Join()
			for _, path := range made {
				c.Objects[path] = struct{}{}
			}
		}
	}
	isUp := func(c *clustertest.Cluster) {
		if !c.Up() || !c.InitNode.Joined() {
			c.T.Errorf("up: %t, joined: %t", c.Up(), c.InitNode.Joined())
		}
	}
	cases := []clustertest.Case{
		{Name: "a fresh host", Fresh: fresh, Given: joining("cp1"), Plan: first, Changes: lines{begun, run, hastenDNS, ended}, Then: func(c *clustertest.Cluster) {
			isUp(c)
			catalogtest.Contains(c.T, string(c.On("cp1").Kubeadm.Config), "kind: InitConfiguration", "token:")
			clustertest.Equal(c.T, "removed", c.On("cp1").Kubeadm.Remove, lines{PKIDir + "/apiserver.crt", PKIDir + "/apiserver.key"})
		}},
		{
			Name: "no kube-proxy", Spec: noProxy, Fresh: fresh, Given: joining("cp1"),
			Plan: first, Changes: lines{begun, run + " --skip-phases=addon/kube-proxy", hastenDNS, ended},
		},
		{Name: "a cluster that runs", Fresh: fresh, Given: func(c *clustertest.Cluster) { c.Install() }, Then: isUp},
		{Name: "a cluster that is down is never initialised again", Given: stopAPI("cp1"), Plan: lines{awaitAPI}},

		{Name: "interrupted before the addons", Fresh: fresh, Given: interrupted(), Plan: again, Changes: lines{begun, run, hastenDNS, ended}},
		{Name: "interrupted after them", Fresh: fresh, Given: interrupted(proxyRoles), Plan: lines{awaitAPI}, Changes: lines{hastenDNS, ended}},
		{
			Name: "without kube-proxy, DNS is the last", Spec: noProxy, Fresh: fresh, Given: interrupted(kube.SystemPath("services", "kube-dns")),
			Plan: lines{awaitAPI}, Changes: lines{hastenDNS, ended},
		},
		{Name: "a restore has the addons from the start, and keeps its CoreDNS", Fresh: fresh, Given: func(c *clustertest.Cluster) {
			interrupted(proxyRoles)(c)
			c.State.Restoring = true
		}, Plan: again, Changes: lines{begun, run + " --skip-phases=addon/coredns", ended}},

		{
			Name: "a slow etcd earns another try", Fresh: fresh, Given: joining("cp1", kubeadmSays("etcdserver: request timed out")),
			Plan: first, Changes: lines{begun, run, run, hastenDNS, ended},
		},
		{
			Name: "no other failure does", Fresh: fresh, Given: joining("cp1", kubeadmSays("invalid flag")),
			Plan: first, Changes: lines{begun, run}, Error: "invalid flag [journal of kubelet.service]",
		},
		{Name: "a pod that exits explains the failure", Fresh: fresh, Given: func(c *clustertest.Cluster) {
			c.On("cp1").WritePod("etcd", clustertest.Version)
			c.On("cp1").WritePod("kube-apiserver", clustertest.Crashing)
		}, Plan: first, Changes: lines{begun, run}, Error: "on cp1] kube-apiserver exits with this log"},
		{Name: "kubeadm does not run unrecorded", Fresh: fresh, Given: func(c *clustertest.Cluster) {
			c.When(begun, func() error { return errors.New("disk full") })
		}, Plan: first, Changes: lines{begun}, Error: "disk full"},
	}
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return New(c.Cluster).Init }, on("cp1", cases))
}

// on fills in the host of the cases that name none.
func on(name string, cases []clustertest.Case) []clustertest.Case {
	for i := range cases {
		cases[i].Host = cmp.Or(cases[i].Host, name)
	}
	return cases
}

func TestPrepare(t *testing.T) {
	prepare := func(c *clustertest.Cluster) cluster.Observer { return New(c.Cluster).Prepare }
	losing := func(paths ...string) func(*clustertest.Cluster) {
		return func(c *clustertest.Cluster) {
			c.Apply(prepare(c), "cp2")
			for _, path := range paths {
				c.On("cp2").Remove(path)
			}
		}
	}
	const etcdPod = cluster.StaticPods + "/etcd.yaml"
	clustertest.Test(t, prepare, on("cp2", []clustertest.Case{
		{
			Name: "a fresh host", Fresh: lines{"cp2"}, Plan: lines{"set up /var/lib/etcd", "write " + kubeadm.ConfigPath},
			Changes: lines{"cp2: mkdir /var/lib/etcd", "cp2: write " + kubeadm.ConfigPath},
			Then:    func(c *clustertest.Cluster) { catalogtest.Lacks(c.T, c.On("cp2").Read(kubeadm.ConfigPath), "token:") },
		},
		{Name: "etcd runs elsewhere", Spec: etcdService, Fresh: lines{"cp2"}, Plan: lines{"write " + kubeadm.ConfigPath}, Changes: lines{"cp2: write ..."}},
		{Name: "all is there", Given: losing()},
		{Name: "a node's configuration changes only in its turn", Given: func(c *clustertest.Cluster) {
			losing()(c)
			c.On("cp2").Write(kubeadm.ConfigPath, "other")
		}},
		{
			Name: "files are lost", Given: losing(kube.AdminConf, cluster.StaticPods+"/kube-scheduler.yaml"),
			Plan:    lines{"write admin.conf again, which is missing", "write kube-scheduler.yaml again, which is missing"},
			Changes: lines{"cp2: kubeadm init phase kubeconfig admin", "cp2: kubeadm init phase control-plane scheduler"},
		},
		{Name: "etcd's pod is lost", Given: losing(etcdPod), Plan: lines{"write etcd.yaml again..."}, Changes: lines{"cp2: kubeadm init phase etcd local"}},
		{Name: "its data is lost, and the others can give it back", Given: losing("/var/lib/etcd/member/wal")},
		{Name: "and they cannot", Error: "restore --in-place", Given: func(c *clustertest.Cluster) {
			losing(etcdPod, "/var/lib/etcd/member/wal")(c)
			for _, member := range c.Members {
				member.Down = true
			}
		}},
	}))
}

func TestProxy(t *testing.T) {
	path := kube.SystemPath("configmaps", "kube-proxy")
	pointing := func(server string) func(*clustertest.Cluster) {
		return func(c *clustertest.Cluster) {
			c.Objects[path] = kube.ConfigMap{Data: map[string]string{"kubeconfig.conf": "a: b\n  server: " + server + "\nc: d", "config.conf": "other"}}
		}
	}
	plan := lines{"point kube-proxy at each node's own..."}
	patch := lines{"cp1: PATCH " + path + ` {"data":{"kubeconfig.conf":"a: b\n  server: https://127.0.0.1:6443\nc: d"}}`}
	byName := pointing("https://lb:6443")
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return New(c.Cluster).Proxy }, on("cp1", []clustertest.Case{
		{Name: "no haproxy", Given: byName},
		{Name: "no kube-proxy", Spec: haproxy + noProxy, Given: byName},
		{Name: "as kubeadm wrote it", Spec: haproxy, Given: byName, Plan: plan, Changes: patch},
		{Name: "done already", Spec: haproxy, Given: pointing("https://127.0.0.1:6443")},
		{Name: "planned before there is a cluster", Spec: haproxy, Fresh: lines{"cp1"}, Given: func(c *clustertest.Cluster) {
			c.After(time.Second, func() {
				c.On("cp1").Join()
				pointing("https://127.0.0.1:6443")(c)
			})
		}, Plan: plan, Changes: patch},
	}))
}

func TestATimeoutEarnsAnotherTryOnlyOnABusyHost(t *testing.T) {
	for _, c := range []struct {
		output     string
		busy, want bool
	}{
		{"timed out waiting for the condition", true, true},
		{"timed out waiting for the condition", false, false},
		{"invalid flag", true, false},
	} {
		ctx := engine.WithBusy(t.Context(), func(context.Context) bool { return c.busy })
		if got := wasTooSlow(ctx, c.output); got != c.want {
			t.Errorf("%q, busy %t: got %t", c.output, c.busy, got)
		}
	}
}
