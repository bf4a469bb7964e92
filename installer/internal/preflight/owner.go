package preflight

import (
	"fmt"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/manifest"
)

const etcdEnv = etcd.EnvFile

// What shows that a host is a node: files that a reset removes, and binaries on a node's ports.
var (
	clusterFiles = []string{
		cluster.KubeDir + "/kubelet.conf", cluster.KubeDir + "/bootstrap-kubelet.conf", cluster.KubeDir + "/admin.conf",
		cluster.StaticPods + "/kube-apiserver.yaml", cluster.StaticPods + "/etcd.yaml", kubernetes.PKIDir + "/ca.key",
		"/var/lib/rancher/k3s/agent/kubelet.kubeconfig", "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
		"/var/lib/k0s/kubelet.conf", "/var/snap/microk8s/current/credentials/kubelet.config",
	}
	clusterPorts    = []int{6443, 10250}
	clusterBinaries = []string{"kubelet", "kube-apiserver", "kubelite", "k3s", "k3s-server", "k3s-agent"}
)

func isForeign(c *cluster.Cluster, h *cluster.Host) bool {
	return h.Facts.State.Cluster != nil && h.Facts.State.Cluster.ID != c.State.ID
}

// NoFile stands for the path of the Cluster file in a run that has none.
const NoFile = "this machine's cluster"

// Foreign finds the hosts that belong to another of kkbundle's clusters. They are never touched.
func Foreign(c *cluster.Cluster) (found Findings) {
	for _, h := range c.Hosts {
		if !isForeign(c, h) {
			continue
		}
		other := h.Facts.State.Cluster
		f := Finding{
			Check: CheckOtherCluster, Host: h.Name, Severity: Error,
			Message: fmt.Sprintf("it belongs to another cluster, named %s (id %s)", other.Name, other.ID),
			Fix:     "take it out of this file, or delete it from that cluster first",
		}
		if c.File.Path() == NoFile {
			f.Message = fmt.Sprintf("it is a host of cluster %s, which was installed from a Cluster file", other.Name)
			f.Fix = "give that file with -f: only status, diagnose and certs check-expiration work without it"
		}
		found = append(found, f)
	}
	return found
}

// otherClusters drops the hosts of another cluster: there is no more to say of them, and nothing is tried on them.
func (c *checker) otherClusters() { c.subjects = slices.DeleteFunc(c.subjects, c.otherCluster) }

// otherCluster reports whether a host is a node of a cluster that kkbundle did not install.
func (c *checker) otherCluster(h *subject) bool {
	if h.Facts.State.Membership != "" { // That is recorded before kubeadm first runs.
		return false
	}
	evidence := ""
	for _, path := range slices.Backward(clusterFiles) {
		if slices.Contains(h.seen.Present, path) && !h.Facts.State.Owns(path) {
			evidence = "it has " + path
		}
	}
	for _, l := range h.seen.Listeners {
		if slices.Contains(clusterBinaries, l.Process) {
			evidence = fmt.Sprintf("%s (pid %d) listens on port %d", l.Process, l.PID, l.Address.Port())
		}
	}
	if evidence != "" {
		c.report(Error, CheckOtherCluster, h, "take it out of this file, or remove that cluster from it with the tool that installed it",
			"it belongs to a cluster that kkbundle did not install: %s", evidence)
	}
	return evidence != ""
}

// etcdDir returns where etcd will keep its data on a host, or "".
func (c *checker) etcdDir(h *subject) string {
	switch kind := c.State.Decisions.EtcdType; {
	case kind == catalog.EtcdKubeKey && h.Spec.HasRole(manifest.RoleEtcd):
		return c.Spec.Etcd.DataDir
	case kind == catalog.EtcdKubeadm && h.IsControlPlane():
		return cluster.StackedEtcdDir
	}
	return ""
}

func (c *checker) etcdData(h *subject) {
	dir := c.etcdDir(h)
	st := h.Facts.State
	if dir == "" {
		return
	}
	claim := st.Dirs[dir]
	ours := claim.Tree && !slices.Contains(claim.Foreign, "member/")
	_, ourUnit := st.Units[etcd.Unit]
	asService := c.State.Decisions.EtcdType == catalog.EtcdKubeKey
	switch unit := h.Facts.Units[etcd.Unit]; {
	case !ours && slices.Contains(h.seen.Present, dir+"/member"):
		c.report(Error, checkEtcdData, h, fmt.Sprintf("if nothing needs that data, stop its etcd and move it away: mv %s/member %[1]s.old", dir),
			"%s holds etcd data that this cluster did not create", dir)
	case asService && unit.Active() && !ourUnit:
		c.report(Error, checkEtcdData, h, "stop and disable it if nothing needs it, or use it with etcd.type external",
			"it runs an %s (pid %d) that kkbundle did not install", etcd.Unit, unit.PID)
	case slices.Contains(h.seen.Present, etcdEnv) && !st.Owns(etcdEnv) && !unit.Active() && !h.Joined():
		c.Notef("%s has a leftover %s, with no etcd and no data: it is not taken for a cluster", h.Name, etcdEnv)
	}
}

// sameMachines drops each host that is the same machine as an earlier one.
func (c *checker) sameMachines() {
	byInstance := map[string]*subject{}
	c.subjects = slices.DeleteFunc(c.subjects, func(h *subject) bool {
		// Machines started from one snapshot share a boot id, but not their addresses.
		instance := fmt.Sprint(h.seen.Instance, h.seen.MachineID, h.Facts.Network.Links)
		if first := byInstance[instance]; first != nil {
			c.report(Error, CheckSameMachine, h, "list the machine once, with all of its roles", "it is the same machine as %s", first.Name)
			return true
		}
		byInstance[instance] = h
		return false
	})
}

// machineIDs finds clones of one machine.
func (c *checker) machineIDs() {
	byID := map[string]*subject{}
	for _, h := range c.subjects {
		first := byID[h.seen.MachineID]
		if first == nil {
			byID[h.seen.MachineID] = h
		} else if eitherIsNew := h.newNode() || first.newNode(); eitherIsNew && h.seen.MachineID != "" {
			c.report(Error, checkMachineID, h, "on the clone: rm -f /etc/machine-id /var/lib/dbus/machine-id && systemd-machine-id-setup && reboot",
				"it has the same /etc/machine-id as %s", first.Name)
		}
	}
}

// Occupied returns the finding for a host that a restore cannot use, since it has recorded a cluster.
func Occupied(h *cluster.Host) Finding {
	return Finding{
		Check: CheckOtherCluster, Host: h.Name, Severity: Error,
		Message: "it holds the cluster " + h.Facts.State.Cluster.Name + ", and a restore needs fresh hosts",
		Fix:     "give --in-place to restore that cluster where it is; or use other hosts or, if its data may go, run 'kkbundle delete cluster' first",
	}
}
