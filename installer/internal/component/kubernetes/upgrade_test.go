package kubernetes

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

// behind gives a control plane old static pods, which kubeadm's phases write anew.
func behind(name string, crashing ...string) func(*clustertest.Cluster) {
	return func(c *clustertest.Cluster) {
		m := c.On(name)
		for _, pod := range StaticPods(c.Cluster, m.Host) {
			m.WritePod(pod, "old")
			version := c.State.Decisions.KubernetesVersion
			if slices.Contains(crashing, pod) {
				version = clustertest.Crashing
			}
			c.When(name+": kubeadm init phase "+strings.Join(ManifestPhase(pod), " "), func() error {
				m.WritePod(pod, version)
				return nil
			})
		}
	}
}

func upgraded(c *clustertest.Cluster, name string) {
	c.Host(name).Facts.State.Done[UpgradedKey] = Release(c.State.Decisions)
}

func from(name string, changes ...lines) (all lines) {
	for _, change := range slices.Concat(changes...) {
		all = append(all, name+": "+change)
	}
	return all
}

func TestUpgrade(t *testing.T) {
	const flags = " --etcd-upgrade=false --certificate-renewal=false"
	var (
		renew     = lines{"kubeadm certs renew all"}
		etcdPod   = lines{"kubeadm init phase etcd local", "write " + EarlierPods + "/etcd.yaml"}
		apiServer = lines{"kubeadm init phase control-plane apiserver", "write " + EarlierPods + "/kube-apiserver.yaml"}
		manager   = lines{"kubeadm init phase control-plane controller-manager", "write " + EarlierPods + "/kube-controller-manager.yaml"}
		pods      = slices.Concat(etcdPod, apiServer, manager)
		node      = lines{"kubeadm upgrade node --skip-phases=preflight" + flags}
		done      = lines{"write " + kubeadm.ConfigPath, "record kubeadm/upgrade=v1..."}

		planPods  = lines{"renew the certificates", "upgrade etcd", "upgrade kube-apiserver", "upgrade kube-controller-manager and kube-scheduler"}
		planNode  = slices.Concat(planPods, lines{"run kubeadm upgrade node"})
		planApply = slices.Concat(planPods, lines{"give the cluster kubeadm's and the kubelets' settings...", "run kubeadm upgrade apply"})
	)
	apply := func(version, more string) lines {
		return lines{"kubeadm init phase upload-config all", "kubeadm upgrade apply " + version + " --yes --ignore-preflight-errors=all" + more + flags}
	}
	hasPod := func(dir, pod, version string) func(*clustertest.Cluster) {
		return func(c *clustertest.Cluster) {
			catalogtest.Contains(c.T, c.On("cp2").Read(dir+"/"+pod+".yaml"), pod+":"+version)
		}
	}
	cases := on("cp2", []clustertest.Case{
		{Name: "the first", Host: "cp1", Given: behind("cp1"), Plan: planApply, Changes: from("cp1", renew, pods, apply(clustertest.Version, " --skip-phases=preflight"), done)},
		{
			Name: "a kubeadm that cannot skip phases", Host: "cp1", Versions: lines{"v1.31.3"}, Given: behind("cp1"),
			Plan: planApply, Changes: from("cp1", renew, pods, apply("v1.31.3", ""), done),
		},
		{
			Name: "a kubeadm whose certs are alpha", Versions: lines{"v1.19.3"}, Given: behind("cp2"),
			Plan: planNode, Changes: from("cp2", lines{"kubeadm alpha certs renew all"}, pods, node, done),
		},
		{Name: "the next", Given: behind("cp2"), Plan: planNode, Changes: from("cp2", renew, pods, node, done), Then: func(c *clustertest.Cluster) {
			hasPod(cluster.StaticPods, "kube-scheduler", clustertest.Version)(c)
			hasPod(EarlierPods, "kube-scheduler", "old")(c)
		}},
		{Name: "an earlier run began with another", Host: "cp1", Given: func(c *clustertest.Cluster) {
			behind("cp1")(c)
			upgraded(c, "cp3")
		}, Plan: planNode, Changes: from("cp1", renew, pods, node, done)},
		{
			Name: "etcd runs elsewhere", Spec: etcdService, Given: behind("cp2"),
			Plan: slices.Delete(slices.Clone(planNode), 1, 2), Changes: from("cp2", renew, apiServer, manager, node, done),
		},
		{Name: "done", Given: func(c *clustertest.Cluster) { upgraded(c, "cp2") }},
		{Name: "done, and down", Plan: lines{awaitAPI}, Given: func(c *clustertest.Cluster) {
			upgraded(c, "cp2")
			stopAPI("cp2")(c)
		}},
		{
			Name: "interrupted with the pods in place", Plan: planNode[1:],
			Changes: from("cp2", etcdPod[:1], apiServer[:1], manager[:1], node, done),
		},
		{Name: "and one of them not healthy", Given: func(c *clustertest.Cluster) { c.On("cp2").Unhealthy = true }, Plan: planNode[1:], Changes: from("cp2", etcdPod[:1]), Error: "answers 500"},

		{Name: "etcd stays while another member is down", Given: func(c *clustertest.Cluster) {
			behind("cp2")(c)
			c.Members[2].Down = true
		}, Plan: planNode, Changes: from("cp2", renew), Error: "etcd's member cp3: it does not answer"},
		{Name: "nothing follows until the new member is healthy", Given: func(c *clustertest.Cluster) {
			behind("cp2")(c)
			c.When("cp2: "+etcdPod[0], func() error {
				c.Members[1].Down = true
				return nil
			})
		}, Plan: planNode, Changes: from("cp2", renew, etcdPod), Error: "etcd's member cp2: it does not answer"},
		{
			Name: "a pod that crashes is rolled back", Given: behind("cp2", "kube-apiserver"), Plan: planNode,
			Changes: from("cp2", renew, etcdPod, apiServer, lines{"write " + cluster.StaticPods + "/kube-apiserver.yaml"}),
			Error:   "kube-apiserver: it exits as soon as it starts [log of kube-apiserver-", Note: "cp2: the earlier kube-apiserver runs again",
			Then: hasPod(cluster.StaticPods, "kube-apiserver", "old"),
		},
		{Name: "kubeadm waits until the API shows the new pod", Given: func(c *clustertest.Cluster) {
			behind("cp2")(c)
			c.Pod("kube-apiserver-cp2").Image = "kube-apiserver:old"
		}, Plan: planNode, Changes: from("cp2", renew, pods), Error: "the kubelet still reports kube-apiserver:old"},
		{Name: "a failed kubeadm is not recorded", Given: func(c *clustertest.Cluster) {
			behind("cp2")(c)
			c.When("cp2: kubeadm upgrade", func() error { return errors.New("refused") })
		}, Plan: planNode, Changes: from("cp2", renew, pods, node), Error: "refused [journal of kubelet.service]"},
	})
	for i := range cases {
		cases[i].Ignore = lines{"crictl stop", "scheduler"} // That pod is replaced beside the controller manager.
	}
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return New(c.Cluster).Upgrade }, cases)
}

func TestTheAPIServerIsStoppedWhileItsEtcdIsReplaced(t *testing.T) {
	clustertest.Run(t, "stacked", func(t *testing.T) {
		c := clustertest.New(t, "")
		c.Install()
		behind("cp2")(c)
		c.Apply(New(c.Cluster).Upgrade, "cp2")
		before, _, _ := strings.Cut(strings.Join(c.Changes(), "\n"), "control-plane apiserver")
		catalogtest.Contains(t, before, "cp2: crictl stop -t 4 etcd-1", "cp2: crictl stop -t 4 kube-apiserver-1")
	})
}

func TestPrepareKubelet(t *testing.T) {
	const (
		docker  = "kubernetes: {containerManager: docker}"
		socket  = "kubeadm.alpha.kubernetes.io/cri-socket"
		upgrade = "w1: kubeadm upgrade node --skip-phases=preflight"
	)
	registered := func(path string) func(*clustertest.Cluster) {
		return func(c *clustertest.Cluster) {
			c.NodeObjects["w1"].Metadata.Annotations = map[string]string{socket: path}
		}
	}
	prepare := clustertest.Doing(func(ctx context.Context, c *clustertest.Cluster, h *cluster.Host) error {
		return New(c.Cluster).PrepareKubelet(ctx, h)
	})
	clustertest.Test(t, prepare, on("w1", []clustertest.Case{
		{Name: "a worker", Changes: lines{upgrade}},
		{Name: "a control plane has had its kubeadm", Host: "cp2"},
		{Name: "a flag is gone", Given: func(c *clustertest.Cluster) {
			c.On("w1").Write(kubeadm.FlagsPath, `KUBELET_KUBEADM_ARGS="--network-plugin=cni --v=2"`)
		}, Changes: lines{upgrade, "w1: write " + kubeadm.FlagsPath}, Then: func(c *clustertest.Cluster) {
			catalogtest.Contains(c.T, c.On("w1").Read(kubeadm.FlagsPath), `ARGS="--v=2"`)
			if !c.On("w1").Units[KubeletUnit].Stale {
				c.T.Error("the kubelet will not restart")
			}
		}},
		{
			Name: "kubeadm learns of cri-dockerd first", Spec: docker, Versions: lines{"v1.24.3"}, Given: registered("/var/run/dockershim.sock"),
			Changes: lines{`cp1: PATCH /api/v1/nodes/w1 {"metadata":{"annotations":{"` + socket + `":"unix:///var/run/cri-dockerd.sock"}}}`, upgrade},
		},
		{Name: "dockershim is still there", Spec: docker, Versions: lines{"v1.23.3"}, Given: registered("/var/run/dockershim.sock"), Changes: lines{upgrade}},
		{Name: "another socket stays", Spec: docker, Given: registered("unix:///run/own.sock"), Changes: lines{upgrade}},
	}))
}

func TestSamePod(t *testing.T) {
	const pod = "metadata: {labels: {a: b}}\nspec: {x: 1, y: 2}"
	for other, want := range map[string]bool{
		"metadata:\n  creationTimestamp: null\n  labels: {a: b}\nspec: {y: 2, x: 1}\nstatus: {}": true,
		"metadata: {labels: {a: b}}\nspec: {x: 1, y: 3}":                                         false,
		"metadata: {labels: {a: b}, annotations: {c: d}}\nspec: {x: 1, y: 2}":                    false,
		"{": false,
	} {
		if got := samePod([]byte(pod), []byte(other)); got != want {
			t.Errorf("%q: got %t", other, got)
		}
	}
}
