// Package state is the record that each host keeps of what kkbundle owns there
// and of what was decided for its cluster. It is written before each change, so
// that any later run, from any machine, can finish or undo that change.
//
// It says whose a thing is, never whether the thing works: that is observed.
package state

import (
	"kkbundle.dev/kkbundle/internal/catalog"
)

// Version is the format that this release writes, and the newest that it reads.
const Version = 2

// State is the content of state.json.
type State struct {
	Version int      `json:"version"`
	Cluster *Cluster `json:"cluster,omitempty"`
	// Before describes the host when it was claimed.
	Before Before `json:"before,omitzero"`
	// Membership is how far kubeadm has come on this host.
	Membership Membership `json:"membership,omitempty"`

	Files    map[string]File    `json:"files,omitempty"`
	Dirs     map[string]Dir     `json:"dirs,omitempty"`
	Archives map[string]Archive `json:"archives,omitempty"`
	Units    map[string]Unit    `json:"units,omitempty"`
	// Undo holds, by subject, the command that reverses a change that is not a file. Subjects are shown, and never parsed.
	Undo map[string][]string `json:"undo,omitempty"`
	// Done holds what has happened and cannot be observed later, such as that an etcd member has had a vote.
	// Its keys are identifiers, which no message shows.
	Done map[string]string `json:"done,omitempty"`
}

// Keys of Done that several components read.
const (
	// EtcdVoted records that a member of the service has had a vote, and so must never again start as a new one.
	EtcdVoted = "etcd/voting"
	// EtcdStale is set while a member has data from before a restore that it missed.
	EtcdStale = "etcd/stale"
	// JoinedAt is the cluster's Revision when the node joined, or when a restore in place last treated it as new.
	JoinedAt = "node/joined-at"
)

// Cluster is what all hosts of a cluster record alike. The first install decides it.
type Cluster struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// InitNode is the control plane on which kubeadm init runs.
	InitNode string `json:"founder,omitempty"`
	// InitialEtcdMembers are the hosts that started kkbundle's own etcd. Any other joins it later.
	InitialEtcdMembers []string `json:"etcdFounders,omitempty"`
	// RegistryHosts each run a copy of the registry, oldest first.
	RegistryHosts []string `json:"registryHosts,omitempty"`
	// RestoredFrom is the id of the backup that the cluster came from. Restoring is set until every node has taken over from it.
	RestoredFrom string `json:"restoredFrom,omitempty"`
	Restoring    bool   `json:"restoring,omitempty"`
	// Settled is unset while only the registry or packages were installed, and then so is all below.
	Settled   bool              `json:"settled,omitempty"`
	Decisions catalog.Decisions `json:"decisions,omitzero"`
	// Unfinished is the upgrade step that has begun: each host is at these decisions, at those above, or between.
	Unfinished *catalog.Decisions `json:"unfinished,omitempty"`
	Registry   string             `json:"registry,omitempty"`
	Endpoint   string             `json:"endpoint,omitempty"`
	Storage    Storage            `json:"dataStorage,omitzero"`
	// Fixed has, by field of the Cluster file, the other settings that cannot change once a node has joined.
	Fixed map[string]string `json:"fixed,omitempty"`
	// Hardened narrows what the control plane and the kubelets expose.
	Hardened bool `json:"hardened,omitempty"`
	// Encrypted means that the API servers encrypt Secrets with a key that kkbundle keeps on the control planes.
	Encrypted bool `json:"encrypted,omitempty"`
	// ServesTime means that the control planes are the time servers, since the file named none and no host had one.
	ServesTime bool `json:"servesTime,omitempty"`
	// Removed names the hosts that were taken out, or are being, and have not been added again.
	Removed []string `json:"removed,omitempty"`
	// Revision counts the changes that a host can miss while it is down, so that such a host is not believed.
	Revision int `json:"revision,omitempty"`
	// EtcdGeneration is the revision at which etcd's data was last put back in place. A member that records another has data that no longer counts.
	EtcdGeneration int64 `json:"etcdGeneration,omitempty"`
	// Each of these is set from before its operation's first change until that has succeeded.
	Rebuilding  *Rebuild  `json:"rebuilding,omitempty"`
	RollingBack *Rollback `json:"rollingBack,omitempty"`
	Moving      *Move     `json:"moving,omitempty"`
	// KubeKey is set if KubeKey installed the cluster.
	KubeKey *KubeKey `json:"kubeKey,omitempty"`
}

// Storage has the settings whose change would leave a service without its data, or without its peers.
type Storage struct {
	RuntimeDir string `json:"runtimeDir"`
	// The rest is set only where etcd runs as kkbundle's own service.
	EtcdDir      string `json:"etcdDir,omitempty"`
	EtcdPort     int    `json:"etcdPort,omitempty"`
	EtcdPeerPort int    `json:"etcdPeerPort,omitempty"`
}

// KubeKey is what was found when a cluster was adopted.
type KubeKey struct {
	// EtcdCA identifies etcd's CA.
	EtcdCA string `json:"etcdCA,omitempty"`
	// Registry means that the registry hosts run KubeKey's registry, which is used and left alone.
	Registry bool `json:"registry,omitempty"`
}

// Before is what a host had before kkbundle changed it, and so is not ours to remove.
type Before struct {
	Hostname string   `json:"hostname,omitempty"`
	Links    []string `json:"links,omitempty"`
	// Chains are firewall chains, as "iptables/nat/NAME".
	Chains []string `json:"chains,omitempty"`
}

// Membership is how far kubeadm has come on a host.
type Membership string

const (
	// Joining is recorded before kubeadm starts: what it leaves on the host is ours.
	Joining Membership = "joining"
	// Joined is recorded once the cluster has shown the host as a whole node.
	Joined Membership = "joined"
)

// Part is the part of an installation that a file, directory or unit belongs to.
type Part string

// The parts.
const (
	PartSystem     Part = "system"
	PartRuntime    Part = "runtime"
	PartRegistry   Part = "registry"
	PartEtcd       Part = "etcd"
	PartKubernetes Part = "kubernetes"
	PartNetwork    Part = "network"
)

// File is a file or link that kkbundle wrote.
type File struct {
	Part Part `json:"part"`
	// Backup is where the file that was there before is kept.
	Backup string `json:"backup,omitempty"`
	// Shared marks a file that others edit too: only our lines are ever taken out of it.
	Shared bool `json:"shared,omitempty"`
	// Inherited marks a file that is still as KubeKey wrote it.
	Inherited bool `json:"inherited,omitempty"`
	// StandsFor, if set, is the hash of what kkbundle would write in its place. It stays while that is the same.
	StandsFor string `json:"standsFor,omitempty"`
}

// Unsettled is the StandsFor of a file that no step has looked at yet.
const Unsettled = "unsettled"

// Dir is a directory that kkbundle made, or whose content it owns.
type Dir struct {
	Part Part `json:"part"`
	// Tree means that what appears in it is ours too. Otherwise it is only removed when empty.
	Tree bool `json:"tree,omitempty"`
	// Only, if set, limits that to the entries that match one of its patterns.
	Only []string `json:"only,omitempty"`
	// Precious marks data that outlives the cluster unless the user says otherwise.
	Precious bool `json:"precious,omitempty"`
	// Existed means that the directory was there before, holding the files and directories of Foreign.
	Existed bool     `json:"existed,omitempty"`
	Foreign []string `json:"foreign,omitempty"`
}

// Archive is an archive that was unpacked whole.
type Archive struct {
	SHA256 string `json:"sha256"`
	// Files maps the path of each unpacked file to its SHA-256.
	Files map[string]string `json:"files"`
}

// Unit is a systemd unit that kkbundle starts or configures.
type Unit struct {
	Part       Part `json:"part"`
	WasEnabled bool `json:"wasEnabled,omitempty"`
	WasActive  bool `json:"wasActive,omitempty"`
	// Stale means that one of its files changed and it has not been restarted since.
	Stale bool `json:"stale,omitempty"`
}

// Owns reports whether kkbundle wrote the file or claimed the directory.
func (s *State) Owns(path string) bool {
	_, file := s.Files[path]
	return file || s.Dirs[path].Tree
}
