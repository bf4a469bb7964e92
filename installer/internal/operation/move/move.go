// Package move gives a cluster the new addresses that its hosts already have. Names and pod CIDRs stay.
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
)

// Move is one run of a move. The cluster's state has Moving, unless only what follows from the list of hosts is left to do.
type Move struct {
	*cluster.Cluster
	state.Move
}

// Of returns the move that a cluster's state has.
func Of(c *cluster.Cluster) Move { return Move{c, *cmp.Or(c.State.Moving, &state.Move{})} }

// Find returns the hosts' addresses that the file changes, by host.
func Find(c *cluster.Cluster) (map[string][]state.Readdress, error) {
	found := map[string][]state.Readdress{}
	for _, h := range c.Hosts {
		for _, from := range h.Facts.Identity.IPs {
			i := slices.IndexFunc(h.IPs, func(ip netip.Addr) bool { return ip.Is4() == from.Is4() })
			if i < 0 {
				return nil, fmt.Errorf("%s has joined with %s, and its internalAddress has no address of that IP family", h.Name, from)
			}
			if h.IPs[i] != from {
				found[h.Name] = append(found[h.Name], state.Readdress{From: from, To: h.IPs[i]})
			}
		}
	}
	return found, nil
}

// Server returns a control plane that stays and works without the hosts that move, or nil. If enough hosts stay for that, it waits for one.
func Server(ctx context.Context, c *cluster.Cluster, moved map[string][]state.Readdress) (server *cluster.Host) {
	isOut := func(h *cluster.Host) bool { return moved[h.Name] != nil || c.IsStale(h) }
	planes, voters := slices.DeleteFunc(c.ControlPlanes(), isOut), slices.DeleteFunc(c.EtcdMembers(), isOut)
	losesMembers := len(voters) < len(c.EtcdMembers())
	if len(planes) == 0 || (losesMembers && 2*len(voters) <= len(c.EtcdMembers())) {
		return nil
	}
	_ = engine.Until(ctx, etcd.SettleLimit, 2*time.Second, func() error {
		i := slices.IndexFunc(planes, func(h *cluster.Host) bool { return h.API().Ready(ctx) == nil })
		if i < 0 || (losesMembers && !hasQuorumWithout(ctx, c, moved)) {
			return errors.New("the other hosts do not serve")
		}
		server = planes[i]
		return nil
	})
	return server
}

func hasQuorumWithout(ctx context.Context, c *cluster.Cluster, moved map[string][]state.Readdress) bool {
	members, _ := etcd.AdminOf(c).Members(ctx)
	stay := slices.DeleteFunc(slices.Clone(members), func(m etcd.Status) bool { return m.Problem != nil || m.IsLearner || moved[m.Host] != nil })
	return 2*len(stay) > len(members)
}

// Moved returns the hosts whose addresses change.
func (m Move) Moved() []*cluster.Host { return m.moved(m.Cluster.Hosts) }

func (m Move) moved(hosts []*cluster.Host) []*cluster.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *cluster.Host) bool { return m.Move.Hosts[h.Name] == nil })
}

// Stopped returns the hosts that are changed while their kubelets and etcd are stopped. The others serve throughout.
func (m Move) Stopped() []*cluster.Host {
	if m.Offline {
		return cluster.Union(m.Nodes(), m.EtcdMembers())
	}
	return m.Moved()
}

// all returns every address that changes.
func (m Move) all() []state.Readdress {
	return slices.Concat(append(slices.Collect(maps.Values(m.Move.Hosts)), m.Shared)...)
}

// The things that a host records as done, each with the move's id.
const (
	filesDone = "move/files"
	// namesDone and urlsDone are on etcd's members, and hold for all if they do for one.
	namesDone = "move/etcd-names"
	urlsDone  = "move/etcd-urls"
)

func (m Move) isDone(key string, hosts ...*cluster.Host) bool {
	return slices.ContainsFunc(hosts, func(h *cluster.Host) bool { return h.Facts.State.Done[key] == m.ID })
}

func (m Move) record(ctx context.Context, key string, hosts ...*cluster.Host) error {
	for _, h := range hosts {
		if err := state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{key: m.ID}}); err != nil {
			return err
		}
	}
	return nil
}

// Unchanged returns those of Stopped that still have their old files.
func (m Move) Unchanged() []*cluster.Host {
	return slices.DeleteFunc(m.Stopped(), func(h *cluster.Host) bool { return m.isDone(filesDone, h) })
}
