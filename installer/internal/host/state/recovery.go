package state

import (
	"net/netip"

	"kkbundle.dev/kkbundle/internal/catalog"
)

// The commands that record what they have begun, and that alone can finish it.
const (
	RestoreInPlace  = "restore --in-place"
	UpgradeRollback = "upgrade --rollback"
	MoveCommand     = "move"
)

// Rebuild is etcd's data being replaced with a backup's.
type Rebuild struct {
	// Backup is the backup's id, and Location where it was read: a file, or HOST:PATH.
	Backup   string `json:"backup"`
	Location string `json:"location"`
	// Members are the hosts of the new etcd.
	Members []string `json:"members"`
	// Newcomers are the nodes that have joined since the backup.
	Newcomers []string `json:"newcomers,omitempty"`
	// Saved is HOST:PATH, with no extension, of a backup of the data that is replaced. Without a quorum there is none.
	Saved string `json:"saved,omitempty"`
}

// Rollback is an upgrade being taken back.
type Rollback struct {
	To catalog.Decisions `json:"to"`
	// Location is HOST:PATH of the backup from before the upgrade.
	Location string `json:"location"`
	// WhyRestore is the reason why etcd's data goes back to that backup. It is empty if the data stays.
	WhyRestore string `json:"whyRestore,omitempty"`
}

// Move is a cluster being given new addresses.
type Move struct {
	ID string `json:"id"`
	// Hosts has those whose addresses change, by name.
	Hosts map[string][]Readdress `json:"hosts,omitempty"`
	// Shared has kube-vip's address, and an endpoint that is an address, if they change.
	Shared []Readdress `json:"shared,omitempty"`
	// Offline means that the cluster cannot serve meanwhile, so that all of its hosts are changed at once.
	Offline bool `json:"offline,omitempty"`
}

// Readdress is one address that changes.
type Readdress struct {
	From netip.Addr `json:"from"`
	To   netip.Addr `json:"to"`
}

// Underway returns the command that must be run again before the cluster is whole, or "".
func (c Cluster) Underway() string {
	switch {
	case c.Moving != nil:
		return MoveCommand
	case c.RollingBack != nil && (c.Rebuilding == nil || c.RollingBack.WhyRestore != ""):
		return UpgradeRollback
	case c.Rebuilding != nil:
		return RestoreInPlace
	}
	return ""
}

// Reached returns the newest versions that any host may have.
func (c Cluster) Reached() catalog.Decisions {
	if c.Unfinished != nil {
		return *c.Unfinished
	}
	return c.Decisions
}

// Missed reports whether a member of etcd, which must record a cluster, has data of another generation than this.
func (s *State) Missed(generation int64) bool {
	return s.Cluster.EtcdGeneration != generation || s.Done[EtcdStale] != ""
}
