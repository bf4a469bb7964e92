package upgrade

import (
	"errors"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
)

func TestWhenEtcdsDataGoesBack(t *testing.T) {
	for _, c := range []struct {
		name, apiServer, etcdWas, etcdIs string
		downFor                          time.Duration
		want                             string
	}{
		{name: "one minor", apiServer: "v1.33.4", etcdWas: "3.5.21", etcdIs: "3.5.0"},
		{name: "one API server has gone two minors on", apiServer: "v1.34.3", etcdWas: "3.5.21", etcdIs: "3.5.0", want: "v1.32 cannot be relied on to read what v1.34"},
		{name: "etcd can downgrade", apiServer: "v1.33.4", etcdWas: "3.5.21", etcdIs: "3.6.0"},
		{name: "but not without a quorum", apiServer: "v1.33.4", etcdWas: "3.5.21", etcdIs: "3.6.0", downFor: time.Hour, want: "no quorum"},
		{name: "a member that is starting is waited for", apiServer: "v1.33.4", etcdWas: "3.5.21", etcdIs: "3.6.0", downFor: 40 * time.Second},
		{name: "an older one cannot", apiServer: "v1.33.4", etcdWas: "3.4.13", etcdIs: "3.5.0", want: "3.4 cannot read the data of 3.5"},
		{name: "no member says what it has", apiServer: "v1.33.4", etcdWas: "3.5.21", want: "no member of etcd answers"},
	} {
		clustertest.Run(t, c.name, func(t *testing.T) {
			sim := clustertest.New(t, "etcd: {type: kubekey}\nroleGroups: {control-plane: [cp1, cp2], worker: [w1], etcd: [cp1]}", "v1.32.3")
			sim.Install()
			sim.On("cp2").WritePod("kube-apiserver", c.apiServer)
			sim.Members[0].DownUntil = time.Now().Add(c.downFor)
			clustertest.Answer(sim, "etcd.versions", func(*clustertest.Machine, struct{}, []byte) (any, error) {
				if c.etcdIs == "" {
					return nil, errors.New("connection refused")
				}
				return etcd.Versions{Cluster: c.etcdIs}, nil
			})
			before := backup.Header{Decisions: sim.State.Decisions, EtcdVersion: c.etcdWas}
			before.Decisions.EtcdVersion = "v" + c.etcdWas
			sim.State.Decisions.EtcdVersion = "v3.6.15"
			if got := WhyRestore(t.Context(), sim.Cluster, before); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
