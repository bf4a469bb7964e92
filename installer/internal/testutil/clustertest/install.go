package clustertest

import (
	"net/netip"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/pki"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/kubeversion"
)

// Install makes the hosts, but for those named, a healthy cluster with its state.
// They have what kubeadm leaves, and none of kkbundle's own files.
func (c *Cluster) Install(except ...string) {
	ca, err := pki.NewCA("kubernetes")
	c.Must(err)
	for _, h := range c.Hosts {
		if slices.Contains(except, h.Name) {
			continue
		}
		m := c.On(h.Name)
		h.Facts.State.Cluster = new(c.State)
		if slices.Contains(c.EtcdHosts(), h) {
			c.Members = append(c.Members, &Member{Name: "etcd-" + h.Name, Address: h.IP()})
			m.Own(etcd.CAFile, string(ca.Cert))
			m.Own(cluster.EtcdCertDir+"/ca-key.pem", string(ca.Key))
			h.Facts.State.Done[state.EtcdVoted] = "true"
		}
		if h.IsControlPlane() {
			m.Write(cluster.KubeDir+"/pki/ca.crt", string(ca.Cert))
			m.Write(cluster.KubeDir+"/pki/ca.key", string(ca.Key))
		}
		if h.Spec.IsNode() {
			h.Facts.State.Membership = state.Joined
			m.Join()
		}
	}
	if c.State.Decisions.EtcdType == catalog.EtcdExternal {
		c.Members = []*Member{{Name: "outside", Address: ExternalEtcd}}
	}
	for _, name := range []string{"coredns-1", "coredns-2"} {
		c.Pods = append(c.Pods, &Pod{Name: name, App: "kube-dns", Node: c.InitNode.Name})
	}
	c.Objects["/metrics"] = "none"
	c.Objects[kube.SystemPath("services", "")] = object{"items": []object{{"spec": object{"clusterIP": "10.233.0.3"}}}}
}

// ExternalEtcd is the address of the one member of an external etcd.
var ExternalEtcd = netip.MustParseAddr("192.0.2.99")

// Own makes a file that the host's state has as kkbundle's.
func (m *Machine) Own(path, content string) {
	m.Write(path, content)
	m.Facts.State.Files[path] = state.File{}
}

// Join does to the host and the API what a kubeadm init or join does that runs to its end.
func (m *Machine) Join() {
	c := m.cluster
	version := c.State.Decisions.KubernetesVersion
	node := &kube.Node{Metadata: kube.Metadata{Name: m.Name}}
	node.Status.Conditions = Ready(true)
	node.Status.NodeInfo.KubeletVersion = version
	c.NodeObjects[m.Name] = node
	m.Write(cluster.KubeDir+"/kubelet.conf", "kind: Config\n")
	m.Write("/var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\n")
	m.unit("kubelet.service").Status = systemd.Status{State: "active", Enabled: true, PID: 100}
	if !c.Spec.Kubernetes.DisableKubeProxy {
		c.Pods = append(c.Pods, &Pod{Name: "kube-proxy-" + m.Name, App: "kube-proxy", Node: m.Name, Owner: "DaemonSet"})
	}
	if !m.IsControlPlane() {
		if c.LoadBalancer() == cluster.HAProxy {
			m.startPod("kube-haproxy", version)
		}
		return
	}
	node.Metadata.Labels = map[string]string{kubeversion.TaintControlPlane: ""}
	m.APIVersion = version
	for _, name := range []string{"admin", "controller-manager", "scheduler"} {
		m.Write(cluster.KubeDir+"/"+name+".conf", "kind: Config\n")
	}
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		m.startPod(name, version)
	}
	if c.State.Decisions.EtcdType == catalog.EtcdKubeadm {
		m.startPod("etcd", version)
		m.Write("/var/lib/etcd/member/wal", "data")
		c.Members = append(c.Members, &Member{Name: m.Name, Address: m.IP()})
	}
}

func (m *Machine) startPod(name, version string) {
	m.WritePod(name, version)
	m.cluster.Pods = append(m.cluster.Pods, &Pod{Name: name + "-" + m.Name, App: name, Node: m.Name, Image: name + ":" + version, Owner: "Node"})
}
