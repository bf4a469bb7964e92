package session

import (
	"fmt"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

func TestDescribeRecorded(t *testing.T) {
	for want, isControlPlane := range map[string]bool{
		"prod Node1 10.0.0.5,fd00::5 [etcd control-plane] r.test 10.1.0.0/16 k8s.test /srv/b 90":       true,
		"prod node1 10.0.0.5,fd00::5 [worker] r.test 10.1.0.0/16 k8s.test /var/backups/kube_etcd 1440": false,
	} {
		st := state.New()
		st.Membership = state.Joined
		st.Cluster = &state.Cluster{Name: "prod", Registry: "r.test", Decisions: catalog.Decisions{PodCIDR: "10.1.0.0/16", DNSDomain: "k8s.test"}}
		files := map[string][]byte{
			kubeadm.KubeletDropInPath: []byte(`Environment="KUBELET_EXTRA_ARGS=--node-ip=10.0.0.5,fd00::5 --hostname-override=node1"`),
			etcd.EnvFile:              []byte("ETCD_NAME=etcd-Node1\n"),
		}
		if isControlPlane {
			st.Files[etcd.EnvFile] = state.File{}
			files[apiServerCert] = nil
			files[backupSettings] = []byte(`{"dir": "/srv/b"}`)
			files[backupTimer] = []byte("[Timer]\nOnUnitActiveSec=90min\n")
		}
		file := catalogtest.Cluster(t, "hosts: [{name: other, address: 192.0.2.1}]\nroleGroups: {etcd: [other], control-plane: [other], worker: [other]}")
		describeRecorded(file, &cluster.Host{Facts: &facts.Facts{State: st}}, files)
		spec := file.Spec
		h := spec.Hosts[0]
		got := fmt.Sprintln(file.Metadata.Name, h.Name, h.InternalAddress, h.Roles, spec.Registry.PrivateRegistry,
			spec.Network.KubePodsCIDR, spec.Kubernetes.DNSDomain, spec.Etcd.BackupDir, spec.Etcd.BackupPeriod)
		if got != want+"\n" {
			t.Errorf("got  %swant %s", got, want)
		}
	}
}
