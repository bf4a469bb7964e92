package kubernetes

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

const (
	testToken   = "abcdef.0123456789abcdef"
	secrets     = "/api/v1/namespaces/kube-system/secrets"
	publish     = "cp1: POST " + secrets + " ..."
	clusterInfo = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
)

// signing returns a cluster whose controller manager signs for its token some time after that is published.
func signing(c *clustertest.Cluster) *Component {
	if c.Objects[clusterInfo] == nil {
		c.Objects[clusterInfo] = kube.ConfigMap{}
		c.When("cp1: POST "+secrets, func() error {
			c.After(time.Second, func() {
				c.Objects[clusterInfo] = kube.ConfigMap{Data: map[string]string{"jws-kubeconfig-abcdef": "signed"}}
			})
			return nil
		})
	}
	kube := New(c.Cluster)
	kube.token = testToken
	return kube
}

const (
	recordJoin = "record that it has joined"
	firstJoin  = "record joining kubelet/borrows-endpoint=yes node/joined-at=0"
)

// ofKnownNode turns the changes of a first join into those of a node that had joined before, which keeps its own way to the API.
func ofKnownNode(changes lines) (known lines) {
	for _, change := range changes {
		known = append(known, strings.Replace(change, firstJoin, "record joining", 1))
	}
	return known
}

func TestJoinAWorker(t *testing.T) {
	const run = "w1: kubeadm join --skip-phases=preflight"
	fresh := lines{"w1"}
	plan := lines{"join the cluster as a worker", recordJoin}
	first := lines{publish, "w1: " + firstJoin, run, "w1: record joined"}
	again := slices.Insert(slices.Clone(first), 2, "w1: systemctl stop kubelet.service", `cp1: PATCH /api/v1/nodes/w1/status {"status":{"conditions":[{"type":"Ready","status":"Unknown"...`)
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return signing(c).Join }, on("w1", []clustertest.Case{
		{Name: "a fresh host", Fresh: fresh, Given: joining("w1"), Plan: plan, Changes: first, Then: func(c *clustertest.Cluster) {
			hash, err := kubeadm.CACertHash([]byte(c.On("cp1").Read(PKIDir + "/ca.crt")))
			c.Must(err)
			catalogtest.Contains(c.T, string(c.On("w1").Kubeadm.Config), "kind: JoinConfiguration", testToken, hash)
			clustertest.Equal(c.T, "removed", c.On("w1").Kubeadm.Remove, lines{kubeletConf, bootstrapConf, "/var/lib/kubelet/pki/kubelet-client-current.pem"})
		}},
		{Name: "a whole node"},
		{Name: "a node is taken for whole while the cluster is down", Fresh: lines{"cp1"}, Given: func(c *clustertest.Cluster) {
			c.Host("w1").Facts.State.Membership = state.Joined
		}},
		{Name: "only the state is behind", Plan: lines{recordJoin}, Changes: lines{"w1: record joined"}, Given: func(c *clustertest.Cluster) {
			c.Host("w1").Facts.State.Membership = state.Joining
		}},
		{Name: "its Node was deleted", Plan: plan, Changes: ofKnownNode(first), Given: func(c *clustertest.Cluster) {
			delete(c.NodeObjects, "w1")
			joining("w1")(c)
		}},
		{Name: "its kubeconfig is empty", Given: func(c *clustertest.Cluster) { c.On("w1").Write(kubeletConf, "") }, Plan: plan, Changes: ofKnownNode(again)},
		{Name: "its kubelet's configuration is lost", Given: func(c *clustertest.Cluster) { c.On("w1").Remove(KubeletConfig) }, Plan: plan, Changes: ofKnownNode(again)},
		{Name: "a host with no state is not the Node of its name", Fresh: fresh, Given: func(c *clustertest.Cluster) { c.On("w1").Join() }, Plan: plan, Changes: again},
		{
			Name: "a failed query is no reason to join", Error: "GET /api/v1/nodes/w1: 403 Forbidden",
			Given: func(c *clustertest.Cluster) {
				c.Objects[kube.NodePath("w1")] = clustertest.Refusal(http.StatusForbidden)
			},
		},
		{Name: "the kubelet never registers", Fresh: fresh, Plan: plan, Changes: first[:3], Error: "the kubelet has not registered its node [journal of kubelet.service]"},
		{Name: "the token is never signed", Fresh: fresh, Plan: plan, Changes: first[:1], Given: func(c *clustertest.Cluster) {
			c.Objects[clusterInfo] = kube.ConfigMap{Data: map[string]string{"jws-kubeconfig-other": "signed"}}
		}, Error: "kube-controller-manager has not signed"},
	}))
}

func TestJoinAControlPlane(t *testing.T) {
	const (
		join    = "join the cluster as a control plane"
		run     = "cp2: kubeadm join --skip-phases=preflight"
		restart = "restart the first API server, if etcd had only that member"
		begun   = "cp2: " + firstJoin
		ended   = "cp2: record joined"
	)
	old := lines{"v1.28.3"}
	plan := lines{join, awaitAPI, recordJoin}
	cas := lines{"cp2: write " + PKIDir + "/ca.key", "cp2: write " + PKIDir + "/ca.crt"}
	changes := func(before, after lines) lines {
		return slices.Concat(lines{publish, begun}, cas, before, lines{run}, after, lines{ended})
	}
	withKeys := func(c *clustertest.Cluster) {
		joining("cp2")(c)
		for _, name := range []string{"sa.key", "front-proxy-ca.key", "etcd/ca.key", "apiserver.key"} {
			c.On("cp1").Write(PKIDir+"/"+name, name)
		}
	}
	keys := lines{"cp2: write " + PKIDir + "/sa.key", "cp2: write " + PKIDir + "/front-proxy-ca.key", "cp2: write " + PKIDir + "/etcd/ca.key"}
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return signing(c).Join }, on("cp2", []clustertest.Case{
		{Name: "a fresh host gets the shared keys first", Fresh: lines{"cp2"}, Given: withKeys, Plan: plan, Changes: changes(keys, nil), Then: func(c *clustertest.Cluster) {
			const key = PKIDir + "/ca.key"
			if m := c.On("cp2"); m.Read(key) != c.On("cp1").Read(key) || m.Mode(key) != 0o600 {
				c.T.Errorf("the CA's key differs, or has mode %v", m.Mode(key))
			}
		}},
		{Name: "but not those of an etcd service", Spec: etcdService, Versions: old, Fresh: lines{"cp2"}, Given: withKeys, Plan: plan, Changes: changes(keys[:2], nil)},
		{Name: "a whole one"},
		{Name: "its API server is down", Given: stopAPI("cp2"), Plan: lines{awaitAPI}},
		{
			Name: "kubeadm stopped before its label", Given: func(c *clustertest.Cluster) { c.NodeObjects["cp2"].Metadata.Labels = nil }, Plan: plan,
			Changes: ofKnownNode(lines{publish, begun, "cp2: systemctl stop kubelet.service", "cp1: PATCH /api/v1/nodes/cp2/status ...", run, ended}),
		},
		{
			Name: "without learners, the second costs the quorum", Versions: old, Fresh: lines{"cp2", "cp3"}, Given: joining("cp2"),
			Plan: lines{join, awaitAPI, restart, recordJoin}, Changes: changes(nil, lines{"cp1: crictl stop -t 10 kube-apiserver-1"}),
		},
		{
			Name: "and the third does not", Versions: old, Fresh: lines{"cp2"}, Given: joining("cp2"),
			Plan: lines{join, awaitAPI, restart, recordJoin}, Changes: changes(nil, nil),
		},
	}))
}

func TestTheTokenLivesOnlyWhileNodesJoin(t *testing.T) {
	const revoke = "cp1: DELETE " + secrets + "/bootstrap-token-abcdef"
	ofToken := func(c *clustertest.Cluster) lines {
		return slices.DeleteFunc(c.Changes(), func(change string) bool { return !strings.Contains(change, secrets) })
	}
	clustertest.Run(t, "joins share one", func(t *testing.T) {
		c := clustertest.New(t, "")
		c.Install("w1", "w2")
		c.InitNode.Skew = 24 * time.Hour
		expiry := c.InitNode.Now().Add(tokenLifetime)
		kube := signing(c)
		c.Apply(kube.Revoke, "cp1")
		clustertest.Equal(t, "before any join", ofToken(c), nil)
		for _, name := range []string{"w1", "w2"} {
			joining(name)(c)
			c.Apply(kube.Join, name)
		}
		c.Apply(kube.Revoke, "cp1")
		changes := ofToken(c)
		clustertest.Equal(t, "changes", changes, lines{publish, revoke})
		var secret struct{ StringData map[string]string }
		_, fields, _ := strings.Cut(changes[0], "{")
		c.Must(json.Unmarshal([]byte("{"+fields), &secret))
		data := secret.StringData
		clustertest.Equal(t, "token, and its end by the cluster's clock",
			lines{data["token-id"] + "." + data["token-secret"], data["expiration"]}, lines{testToken, expiry.UTC().Format(time.RFC3339)})
	})
	clustertest.Run(t, "kubeadm init makes it too", func(t *testing.T) {
		c := clustertest.New(t, "")
		kube := signing(c)
		joining("cp1")(c)
		c.Apply(kube.Init, "cp1")
		c.Apply(kube.Revoke, "cp1")
		clustertest.Equal(t, "changes", ofToken(c), lines{revoke})
	})
}
