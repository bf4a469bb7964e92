package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/runtime"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

func versionOf(c *clustertest.Cluster, pace Pace) *Version {
	return &Version{Cluster: c.Cluster, Pace: pace, To: c.State.Decisions, kube: kubernetes.New(c.Cluster), addons: addons.New(c.Cluster, addons.Options{NoAddons: true})}
}

func stepsFrom(c *clustertest.Cluster, from catalog.Decisions, batch int) []*engine.Step {
	v, err := newVersion(c.T.Context(), c.Cluster, from, Pace{Batch: batch})
	c.Must(err)
	var l cluster.Steps
	v.AddSteps(&l)
	return l.List
}

func TestTheOrderOfHosts(t *testing.T) {
	clustertest.Run(t, "the init node is first, and workers go in batches", func(t *testing.T) {
		c := clustertest.New(t, "roleGroups: {control-plane: [cp1, cp2, cp3], worker: [cp1, w1, w2, w3]}", versions...)
		c.InitNode = c.Host("cp2")
		setOut(c, target)
		steps := stepsFrom(c, c.UpgradePath.From, 2)
		var got lines
		for _, step := range steps {
			if strings.Contains(step.Name, "control-plane") || strings.Contains(step.Name, "workers") {
				got = append(got, strings.Join(step.Hosts, " "))
			}
		}
		clustertest.Equal(t, "hosts", got, lines{"cp2 cp1 cp3", "cp2 cp1 cp3", "w1 w2", "w3"})
		_, err := Versions(t.Context(), c.Cluster, Pace{})
		c.Must(err)
		catalogtest.Lacks(t, strings.Join(c.Notes(), "\n"), "Harbor")
	})
}

// current gives a node the runtime and the binaries of the site's decisions.
func current(c *clustertest.Cluster, name string) {
	c.Apply(cluster.Sequence(runtime.Daemons(c.Cluster), cluster.Converge(kubernetes.New(c.Cluster).Binaries)), name)
	c.Pods = append(c.Pods, &clustertest.Pod{Name: "web", Namespace: "shop", Node: name})
}

// behind leaves a node with an older kubelet, which reports the new version once it has restarted.
func behind(name string, more ...func(*clustertest.Cluster)) func(*clustertest.Cluster) {
	return func(c *clustertest.Cluster) {
		current(c, name)
		c.On(name).Write(cluster.BinDir+"/kubelet", "old")
		info := &c.NodeObjects[name].Status.NodeInfo
		info.KubeletVersion = installed
		c.When(name+": restart kubelet", func() error {
			info.KubeletVersion = target
			return nil
		})
		for _, change := range more {
			change(c)
		}
	}
}

// onceRestarted makes a change as a host's kubelet restarts.
func onceRestarted(name string, change func(*clustertest.Cluster)) func(*clustertest.Cluster) {
	return func(c *clustertest.Cluster) {
		c.When(name+": restart kubelet", func() error {
			change(c)
			return nil
		})
	}
}

const (
	planAwait    = "wait for the node, its system pods and cluster DNS to work"
	planUncordon = "let the node take pods again"
	evict        = "cp1: POST /api/v1/namespaces/shop/pods/web/eviction ..."
)

func cordon(name string) string {
	return "cp1: PATCH /api/v1/nodes/" + name + ` {"metadata":{"annotations":{"kkbundle.dev/cordoned":"true"}},"spec":{"unschedulable":true}}`
}

func uncordon(name string) string {
	return "cp1: PATCH /api/v1/nodes/" + name + ` {"metadata":{"annotations":{"kkbundle.dev/cordoned":null}},"spec":{"unschedulable":false}}`
}

var planKubelet = lines{"drain the node", "upgrade the kubelet's configuration", "install kubelet " + target + "...", "restart kubelet.service", planAwait, planUncordon}

func drainedNode(c *clustertest.Cluster) cluster.Observer {
	return versionOf(c, Pace{Drainer: &kube.Drainer{API: c.API}}).node
}

func TestAWorker(t *testing.T) {
	kubelet := lines{"w1: kubeadm upgrade node --skip-phases=preflight", "w1: write /usr/local/bin/kubelet", "w1: restart kubelet.service"}
	cordoned := slices.Concat(lines{cordon("w1"), evict}, kubelet)
	clustertest.Test(t, drainedNode, []clustertest.Case{
		{Name: "current", Host: "w1", Given: func(c *clustertest.Cluster) { current(c, "w1") }},
		{Name: "behind", Host: "w1", Given: behind("w1"), Plan: planKubelet, Changes: slices.Concat(cordoned, lines{uncordon("w1")})},
		{Name: "a new runtime needs a drain too", Host: "w1", Given: func(c *clustertest.Cluster) {
			current(c, "w1")
			c.On("w1").Units["containerd.service"].Stale = true
		},
			Plan:    lines{"drain the node", "restart containerd.service", "wait for containerd.service to answer", planAwait, planUncordon},
			Changes: lines{cordon("w1"), evict, "w1: restart containerd.service", uncordon("w1")},
		},
		{Name: "a new kubectl does not", Host: "w1", Given: func(c *clustertest.Cluster) {
			current(c, "w1")
			c.On("w1").Remove(cluster.BinDir + "/kubectl")
		}, Plan: lines{"install kubectl...", planAwait}, Changes: lines{"w1: write /usr/local/bin/kubectl"}},
		{Name: "an earlier run left it cordoned", Host: "w1", Given: func(c *clustertest.Cluster) {
			current(c, "w1")
			c.Must((&kube.Drainer{API: c.API}).Drain(c.T.Context(), "w1"))
		}, Plan: lines{planAwait, planUncordon}, Changes: lines{uncordon("w1")}},
		{
			Name: "the administrator's cordon stays", Host: "w1", Plan: planKubelet, Changes: cordoned[1:],
			Given: behind("w1", func(c *clustertest.Cluster) { c.NodeObjects["w1"].Spec.Unschedulable = true }),
		},
		{Name: "current, and sick", Host: "w1", Given: func(c *clustertest.Cluster) {
			current(c, "w1")
			c.On("w1").NoDNS = true
		}, Plan: lines{planAwait}, Error: "cluster DNS does not answer"},

		{
			Name: "a pod would be lost", Host: "w1", Given: behind("w1", func(c *clustertest.Cluster) { c.Pod("web").Owner = "none" }),
			Error: "no controller would start these pods of w1 again: shop/web",
		},
		{
			Name: "the new kubelet does not report", Host: "w1", Given: behind("w1", func(c *clustertest.Cluster) { c.On("w1").Silent = true }),
			Plan: planKubelet, Changes: cordoned, Error: "the kubelet does not reach the API server",
		},
		{
			Name: "the old one still runs", Host: "w1", Plan: planKubelet, Changes: cordoned, Error: "the node still reports the kubelet " + installed,
			Given: behind("w1", onceRestarted("w1", func(c *clustertest.Cluster) { c.NodeObjects["w1"].Status.NodeInfo.KubeletVersion = installed })),
		},
	})
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return versionOf(c, Pace{}).node }, []clustertest.Case{
		{Name: "no drain", Host: "w1", Given: behind("w1"), Plan: planKubelet[1:5], Changes: kubelet},
	})
}

func TestAControlPlaneStaysCordonedUntilItServes(t *testing.T) {
	cordoned := lines{cordon("cp2"), evict, "cp2: write /usr/local/bin/kubelet", "cp2: restart kubelet.service"}
	whole := slices.Concat(cordoned, lines{uncordon("cp2")})
	breaking := func(change func(*clustertest.Cluster)) func(*clustertest.Cluster) {
		return behind("cp2", onceRestarted("cp2", change))
	}
	memberDown := breaking(func(c *clustertest.Cluster) { c.Members[0].Down = true })
	cases := []clustertest.Case{
		{Name: "it does", Given: behind("cp2"), Changes: whole},
		{Name: "its API server is down", Given: breaking(func(c *clustertest.Cluster) { c.On("cp2").APIVersion = "" }), Changes: cordoned, Error: "GET /readyz"},
		{Name: "its scheduler is", Given: breaking(func(c *clustertest.Cluster) { c.DeletePods("kube-scheduler-cp2") }), Changes: cordoned, Error: "no kube-scheduler pod"},
		{Name: "a member of its etcd is", Given: memberDown, Changes: cordoned, Error: "etcd's member cp1: it does not answer"},
		{Name: "an etcd service does not depend on it", Spec: strings.Replace(etcdService, "[cp1]", "[cp1, cp2]", 1), Given: memberDown, Changes: whole},
		{Name: "its old pods still count as ready", Changes: whole, Note: "the API still shows the old etcd", Given: breaking(func(c *clustertest.Cluster) {
			c.Objects[kube.NodePath("cp2")+"/proxy/pods"] = kube.List[*clustertest.Pod]{}
		})},
	}
	for i := range cases {
		cases[i].Host = "cp2"
		cases[i].Plan = planKubelet
	}
	clustertest.Test(t, drainedNode, cases)
}

func TestAMemberRestartsOnlyBesideHealthyOnes(t *testing.T) {
	restart := func(_ context.Context, h *cluster.Host) (engine.Work, error) {
		return engine.Do("restart", func(ctx context.Context) error { return systemd.Control(ctx, h.Conn.Run, "restart", "etcd") }), nil
	}
	down := func(i int) func(*clustertest.Cluster) {
		return func(c *clustertest.Cluster) { c.Members[i].Down = true }
	}
	plan := lines{"check that etcd's other members are healthy", "restart"}
	restarted := lines{"e1: systemctl restart etcd"}
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return versionOf(c, Pace{}).withOthersHealthy(restart) }, []clustertest.Case{
		{Name: "all are healthy", Spec: etcdService, Host: "e1", Plan: plan, Changes: restarted},
		{Name: "it is down itself", Spec: etcdService, Host: "e1", Given: down(0), Plan: plan, Changes: restarted},
		{Name: "another is down", Spec: etcdService, Host: "e1", Given: down(2), Plan: plan, Error: "etcd's member e3: it does not answer [] bring every member back"},
		{Name: "it is alone", Spec: strings.Replace(etcdService, ", e2, e3", "", 1), Host: "e1", Given: down(0), Plan: plan[1:], Changes: restarted},
	})
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer {
		return versionOf(c, Pace{}).withOthersHealthy(cluster.Sequence())
	}, []clustertest.Case{
		{Name: "it has nothing to do", Spec: etcdService, Host: "e1", Given: down(2)},
	})
}

func TestImagesArePulledOnlyIfTheyChange(t *testing.T) {
	pull := func(c *clustertest.Cluster) cluster.Observer {
		v := versionOf(c, Pace{})
		v.From = c.UpgradePath.From
		return v.pull()
	}
	plan := lines{"pull pause, kube-proxy"}
	pulls := lines{"w1: crictl --timeout 20m pull ...", "w1: crictl --timeout 20m pull ..."}
	clustertest.Test(t, pull, []clustertest.Case{
		{Name: "a new version", Versions: versions, Host: "w1", Given: func(c *clustertest.Cluster) { setOut(c, target) }, Plan: plan, Changes: pulls},
		{Name: "the same", Host: "w1", Given: func(c *clustertest.Cluster) { setOut(c, "") }},
		{Name: "the same, with other images", Host: "w1", Given: func(c *clustertest.Cluster) {
			setOut(c, "")
			c.UpgradePath.From.Images = nil
		}, Plan: plan, Changes: pulls},
	})
}

func TestSystemPods(t *testing.T) {
	const (
		proxy = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"
		dns   = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
	)
	// Those named are rolling out, for ever.
	rolling := func(paths ...string) func(*clustertest.Cluster) {
		return func(c *clustertest.Cluster) {
			c.Objects[proxy] = struct{}{}
			c.Objects[dns] = struct{}{}
			for _, path := range paths {
				c.Objects[path] = json.RawMessage(`{"spec": {"replicas": 2}, "status": {"desiredNumberScheduled": 5}}`)
			}
		}
	}
	hasten := "cp1: PATCH " + dns + " ..."
	cases := []clustertest.Case{
		{Name: "ready", Given: rolling()},
		{Name: "soon ready", Given: func(c *clustertest.Cluster) {
			rolling(proxy, dns)(c)
			c.After(10*time.Second, func() { rolling()(c) })
		}},
		{Name: "kube-proxy is stuck", Given: rolling(proxy), Error: "has 0 of 5 pods ready [] see 'kubectl -n kube-system describe"},
		{Name: "there is none", Spec: "kubernetes: {disableKubeProxy: true}", Given: rolling(proxy)},
		{Name: "CoreDNS is stuck", Given: rolling(dns), Error: "has 0 of 2 pods ready"},
		{Name: "it has no network", Spec: "network: {plugin: none}", Given: rolling(dns)},
		{Name: "kube-proxy is pointed at haproxy again", Spec: "controlPlaneEndpoint: {internalLoadbalancer: haproxy}", Given: func(c *clustertest.Cluster) {
			rolling()(c)
			c.Objects[kube.SystemPath("configmaps", "kube-proxy")] = kube.ConfigMap{Data: map[string]string{"kubeconfig.conf": "server: lb"}}
		}, Changes: lines{"cp1: PATCH /api/v1/namespaces/kube-system/configmaps/kube-proxy ..."}},
	}
	for i := range cases {
		cases[i].Host = "cp1"
		cases[i].Plan = lines{"wait for the new kube-proxy and CoreDNS"}
		cases[i].Changes = append(cases[i].Changes, hasten)
	}
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return versionOf(c, Pace{}).systemPods }, cases)
}

func TestSnapshot(t *testing.T) {
	const path = "/var/backups/kube_etcd/etcd-" + installed + "-before-upgrade-20000101-000000.db"
	snapshot := func(c *clustertest.Cluster) cluster.Observer {
		setOut(c, target)
		clustertest.Answer(c, "backup.take", func(m *clustertest.Machine, req struct{ Snapshot string }, _ []byte) (any, error) {
			return nil, errors.New("no room for " + req.Snapshot + " on " + m.Name)
		})
		step := new(cluster.Steps).Add("snapshot", backup.AllHosts(c.Cluster), Snapshot(c.Cluster))
		return func(ctx context.Context, _ *cluster.Host) (engine.Work, error) {
			return step.Observe(ctx, step.Hosts[len(step.Hosts)-1])
		}
	}
	plan := lines{"save a snapshot of etcd as " + path}
	clustertest.Test(t, snapshot, []clustertest.Case{
		{Name: "stacked", Versions: versions, Plan: lines{plan[0] + ", and a backup as etcd-..."}, Changes: lines{"cp3: mkdir /var/backups/kube_etcd"}, Error: " on cp3 [] make etcd healthy, and room in"},
		{Name: "a service", Spec: etcdService, Versions: versions, Plan: plan, Changes: lines{"e3: mkdir /var/backups/kube_etcd"}, Error: path + " on e3"},
	})
}
