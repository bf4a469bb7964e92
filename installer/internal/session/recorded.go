package session

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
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
	// setting returns what follows a prefix in a file.
	setting := func(path, prefix, value string) string {
		if match := regexp.MustCompile(`(?m)` + prefix + `(` + value + `)`).FindSubmatch(files[path]); match != nil {
			return string(match[1])
		}
		return ""
	}
	const word = `[^\s"']+`
	st := h.Facts.State
	if !st.Owns(etcd.EnvFile) { // It is a leftover.
		delete(files, etcd.EnvFile)
	}
	recorded := st.Cluster
	spec := &file.Spec
	file.Metadata.Name = recorded.Name

	host := &spec.Hosts[0]
	// etcd's name comes first, since it keeps the capitals that its certificates' files have.
	host.Name = cmp.Or(setting(etcd.EnvFile, `^ETCD_NAME=["']?etcd-`, word), setting(kubeadm.KubeletDropInPath, `--hostname-override=`, word), host.Name)
	host.InternalAddress = cmp.Or(setting(kubeadm.KubeletDropInPath, `--node-ip=`, word),
		setting(etcd.EnvFile, `^ETCD_ADVERTISE_CLIENT_URLS=["']?https://`, `[\d.]+`), host.InternalAddress)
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
	minutes, _ := strconv.Atoi(setting(backupTimer, `^OnUnitActiveSec=`, `\d+`))
	spec.Etcd.BackupPeriod = cmp.Or(minutes, 24*60) // A daily timer goes by the calendar.
}
