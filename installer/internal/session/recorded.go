package session

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/operation/reconfigure"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/manifest"
	images "kkbundle.dev/kkbundle/registry"
)

// The operations that only look. With no Cluster file, they take this machine for one host of whichever cluster it has recorded.
const (
	Status            = "status"
	Diagnose          = "diagnose"
	CheckCertificates = "certs check-expiration"
)

// takesAnyCluster also holds for a deploy, which changes nothing on hosts.
func (s *Session) takesAnyCluster() bool {
	return slices.Contains([]string{Status, Diagnose, CheckCertificates, Deploy}, s.name)
}

// localName is that of a cluster that was installed with no Cluster file.
const localName = "local"

// nameOnThisMachine returns the name of the cluster that this machine is a host of, or would be.
func nameOnThisMachine() string {
	if st, err := state.OnHost.Load(); err == nil && st.Cluster != nil {
		return st.Cluster.Name
	}
	return localName
}

// The files of a host that tell what its state does not.
const (
	apiServerCert  = kubernetes.PKIDir + "/apiserver.crt"
	backupSettings = cluster.ConfigDir + "/" + backup.Task + ".json"
	backupTimer    = cluster.UnitDir + "/backup-etcd.timer"
)

var recordFiles = []string{apiServerCert, backupSettings, backupTimer, kubeadm.KubeletDropInPath, etcd.EnvFile}

// describeRecorded turns the Cluster of this machine into as much of its real one as the host's state and its recordFiles tell.
// That is this host alone, and only the settings that its health is judged by.
func describeRecorded(file *manifest.Cluster, h *cluster.Host, files map[string][]byte) {
	st := h.Facts.State
	if !st.Owns(etcd.EnvFile) { // It is a leftover.
		delete(files, etcd.EnvFile)
	}
	recorded := st.Cluster
	spec := &file.Spec
	file.Metadata.Name = recorded.Name

	host := &spec.Hosts[0]
	identity := facts.IdentityIn(string(files[kubeadm.KubeletDropInPath]), string(files[etcd.EnvFile]))
	host.Name = cmp.Or(identity.Name, host.Name)
	if len(identity.IPs) > 0 {
		host.InternalAddress = cluster.Addresses(identity.IPs)
	}
	host.Address = host.InternalIP()

	_, isControlPlane := files[apiServerCert]
	isOnlyMachine := recorded.Name == localName && recorded.InitNode == host.NodeName()
	isWorker := st.Membership != "" && !isControlPlane
	host.Roles = nil
	spec.RoleGroups = map[manifest.Role][]string{}
	add := func(role manifest.Role, has bool) {
		if has {
			host.Roles = append(host.Roles, role)
			spec.RoleGroups[role] = []string{host.Name}
		}
	}
	add(manifest.RoleEtcd, st.Owns(etcd.EnvFile))
	add(manifest.RoleControlPlane, isControlPlane)
	add(manifest.RoleWorker, isWorker || isOnlyMachine)
	// A registry that does not run here is reached as the site's own would be.
	if st.Owns(registry.HarborDir) {
		spec.Registry.Type = "harbor"
	}
	isDefault := isControlPlane && registry.Runs(h) && recorded.Registry == images.NamingFor(file, "").Registry
	if !isDefault {
		spec.Registry.PrivateRegistry = recorded.Registry
		add(manifest.RoleRegistry, registry.Runs(h) || st.Owns(registry.HarborDir))
	}

	spec.Network.KubePodsCIDR = cmp.Or(recorded.Decisions.PodCIDR, spec.Network.KubePodsCIDR)
	spec.Network.KubeServiceCIDR = cmp.Or(recorded.Decisions.ServiceCIDR, spec.Network.KubeServiceCIDR)
	spec.Kubernetes.DNSDomain = cmp.Or(recorded.Decisions.DNSDomain, spec.Kubernetes.DNSDomain)
	spec.Kubernetes.DisableKubeProxy = recorded.Fixed["kubernetes.disableKubeProxy"] == "true"
	spec.ControlPlaneEndpoint.InternalLoadbalancer = recorded.Fixed[reconfigure.LoadBalancerField]
	spec.Etcd.Port = cmp.Or(recorded.Storage.EtcdPort, spec.Etcd.Port)

	var schedule backup.Schedule
	_ = json.Unmarshal(files[backupSettings], &schedule) // Without it, backups are looked for in the usual place.
	spec.Etcd.BackupDir = cmp.Or(schedule.Dir, spec.Etcd.BackupDir)
	var minutes int
	if _, period, has := strings.Cut(string(files[backupTimer]), "\nOnUnitActiveSec="); has {
		_, _ = fmt.Sscanf(period, "%dmin", &minutes)
	}
	spec.Etcd.BackupPeriod = cmp.Or(minutes, 24*60) // A daily timer goes by the calendar.
}
