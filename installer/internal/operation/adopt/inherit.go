package adopt

import (
	"path"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/runtime"
	"kkbundle.dev/kkbundle/installer/internal/component/system"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/manifest"
)

// A subject is something that KubeKey installs.
type subject int

const (
	ofNode subject = iota
	ofCNI
	ofEtcdClient
	ofEtcdMember
	ofCrictl
	ofContainerd
	ofDocker
	// ofRuntimeSettings stay as they are only if the nodes go on pulling from where they did.
	ofRuntimeSettings
)

const (
	bin  = cluster.BinDir + "/"
	unit = cluster.UnitDir + "/"
)

// inheritance lists, as patterns, the files that pass from KubeKey to kkbundle.
var inheritance = map[subject]struct {
	part state.Part
	// files are brought in line like any other. standIns stay in place of kkbundle's own until a setting changes them.
	files, standIns []string
	// archives name the binaries that stay at their version until an upgrade.
	archives []string
}{
	ofNode: {
		part: state.PartKubernetes,
		files: []string{
			"/usr/bin/kubelet", "/root/.kube/config", workloads.HAProxyConfigPath, workloads.HAProxyPodPath, workloads.KubeVIPPodPath,
			cluster.KubeDir + "/network-plugin.yaml", cluster.KubeDir + "/coredns*.yaml", cluster.KubeDir + "/nodelocaldns*.yaml", cluster.ScriptDir + "/initOS.sh",
			cluster.ScriptDir + "/k8s-certs-renew.sh",
		},
		standIns: []string{
			bin + "kubeadm", bin + "kubelet", bin + "kubectl", bin + "helm", bin + "calicoctl", kubeadm.KubeletUnitPath, kubeadm.KubeletDropInPath,
			kubeadm.ConfigPath, unit + "k8s-certs-renew.*", cluster.KubeDir + "/audit/audit-*.yaml",
		},
	},
	ofCNI:        {part: state.PartKubernetes, archives: []string{"cni"}, files: cniPlugins()},
	ofEtcdClient: {part: state.PartEtcd, files: []string{cluster.EtcdCertDir + "/ca*.pem", cluster.EtcdCertDir + "/admin-*.pem", cluster.EtcdCertDir + "/member-*.pem", cluster.EtcdCertDir + "/node-*.pem"}},
	ofEtcdMember: {
		part: state.PartEtcd, archives: []string{"etcd"}, files: []string{bin + "etcd", bin + "etcdctl", bin + "etcdutl", cluster.ScriptDir + "/etcd-backup.sh"},
		standIns: []string{etcd.EnvFile, unit + etcd.Unit, unit + "backup-etcd.*"},
	},
	ofCrictl: {part: state.PartRuntime, archives: []string{"crictl"}, files: []string{cri.Crictl}, standIns: []string{"/etc/crictl.yaml"}},
	ofContainerd: {
		part: state.PartRuntime, archives: []string{"containerd"},
		files:    []string{"/usr/bin/containerd", "/usr/bin/containerd-s*", "/usr/bin/ctr"},
		standIns: []string{"/usr/local/sbin/runc", unit + "containerd.service"},
	},
	ofDocker: {
		part: state.PartRuntime, archives: []string{"docker", "cri-dockerd"},
		files: []string{
			"/usr/bin/docker", "/usr/bin/dockerd", "/usr/bin/docker-init", "/usr/bin/docker-proxy", "/usr/bin/cri-dockerd",
			"/usr/bin/containerd", "/usr/bin/containerd-s*", "/usr/bin/ctr", "/usr/bin/runc",
		},
		standIns: []string{unit + "docker.service", unit + "containerd.service", unit + "cri-docker.service"},
	},
	ofRuntimeSettings: {part: state.PartRuntime, standIns: []string{cri.Containerd.Config, cri.Docker.Config}},
}

// cniPlugins returns the reference plugins of all releases. Others in their directory are not KubeKey's.
func cniPlugins() (paths []string) {
	for name := range strings.FieldsSeq("bandwidth bridge dhcp dummy firewall flannel host-device host-local ipvlan loopback macvlan portmap ptp sbr static tap tuning vlan vrf") {
		paths = append(paths, "/opt/cni/bin/"+name)
	}
	return paths
}

func matching(files, patterns []string) []string {
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { ok, _ := path.Match(pattern, file); return ok })
	})
}

// heir is the state of one host as it is put together.
type heir struct {
	*state.State
	present []string
}

func (h heir) inherit(what subject) {
	group := inheritance[what]
	files := matching(h.present, group.files)
	for _, file := range files {
		h.Files[file] = state.File{Part: group.part, Inherited: true}
	}
	standIns := matching(h.present, group.standIns)
	for _, file := range standIns {
		h.Files[file] = state.File{Part: group.part, Inherited: true, StandsFor: state.Unsettled}
		if path.Dir(file) == cluster.UnitDir {
			h.Units[path.Base(file)] = state.Unit{Part: group.part}
		}
	}
	for _, key := range group.archives {
		if files != nil {
			h.Archives[key] = state.Archive{SHA256: "KubeKey's"}
		}
	}
}

// claim takes directories with what they hold.
func (h heir) claim(part state.Part, dirs ...converge.Dir) {
	for _, d := range dirs {
		h.Dirs[d.Path] = state.Dir{Part: part, Tree: true, Only: d.Only, Precious: d.Precious}
	}
}

// stateOf returns the state that a host would have, or nil if it runs nothing of the cluster.
func stateOf(c *cluster.Cluster, host *cluster.Host, l layout) *state.State {
	adopted := c.State
	d := c.State.Decisions
	isMember := l.Etcd != nil && d.EtcdType == catalog.EtcdKubeKey
	if l.Node == nil && !isMember {
		return nil
	}
	h := heir{state.New(), l.Files}
	h.Cluster = &adopted
	// KubeKey has run the file's scripts, and some would do harm a second time.
	scripts := slices.Concat(c.Spec.System.PreInstall, c.Spec.System.PostClusterInstall, c.Spec.System.PostInstall)
	for _, addon := range c.Spec.Addons {
		scripts = slices.Concat(scripts, addon.PreInstall, addon.PostInstall)
	}
	for _, script := range scripts {
		h.Done[system.RanBefore(script)] = "by KubeKey"
	}
	if !c.Spec.System.SkipConfigureOS {
		h.Files["/etc/hosts"] = state.File{Part: state.PartSystem, Shared: true}
	}
	isClient := l.ControlPlane != nil && d.EtcdType == catalog.EtcdKubeKey
	if isMember || isClient {
		h.inherit(ofEtcdClient)
	}
	if isMember {
		h.inherit(ofEtcdMember)
		h.claim(state.PartEtcd, converge.Dir{Path: c.Spec.Etcd.DataDir, Only: []string{"member"}},
			converge.Dir{Path: c.Spec.Etcd.BackupDir, Only: []string{"etcd-*"}, Precious: true})
		h.Done[state.EtcdVoted] = l.Etcd.Name
	}
	if l.Node == nil {
		return h.State
	}
	h.Membership = state.Joined
	h.inherit(ofNode)
	h.inherit(ofCNI)
	h.claim(state.PartKubernetes, kubernetes.NodeDirs(c)...)
	if l.ControlPlane != nil && l.ControlPlane.EtcdImage != "" {
		h.claim(state.PartKubernetes, converge.Dir{Path: cluster.StackedEtcdDir, Only: []string{"member"}})
	}
	h.runtime(c, host, l.Node)
	return h.State
}

func (h heir) runtime(c *cluster.Cluster, host *cluster.Host, n *node) {
	own := c.State.Decisions.CRI()
	// The other runtime's settings are not the cluster's.
	h.present = slices.DeleteFunc(slices.Clone(h.present), func(file string) bool {
		return file != own.Config && slices.Contains(inheritance[ofRuntimeSettings].standIns, file)
	})
	// A runtime that was there first, or that Harbor runs on, outlives the cluster.
	runsHarbor := host.Spec.HasRole(manifest.RoleRegistry) && c.Spec.Registry.Type == "harbor"
	shared := n.Packaged || runsHarbor
	h.inherit(ofCrictl)
	h.inherit(ofRuntimeSettings)
	for _, file := range matching(h.present, inheritance[ofRuntimeSettings].standIns) {
		owned := h.Files[file]
		if owned.Shared = shared; c.Spec.Registry.PrivateRegistry == "" {
			owned.StandsFor = ""
		}
		h.Files[file] = owned
	}
	if !shared {
		h.inherit(map[*cri.Runtime]subject{cri.Containerd: ofContainerd, cri.Docker: ofDocker}[own])
		h.claim(state.PartRuntime, runtime.DataDirs(c)...)
	}
}
