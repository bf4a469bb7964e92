package remove

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/internal/catalog"
)

// Unlisted warns of the nodes and etcd members that the Cluster file does not give a role, but for those that are leaving.
// They stay as they are, so the file is partial, as it is taken to be if the cluster cannot be asked.
func Unlisted(ctx context.Context, c *cluster.Cluster, leaving ...string) (found preflight.Findings, partial bool) {
	if !c.Up() || c.InitNode == nil {
		return nil, slices.ContainsFunc(c.Hosts, (*cluster.Host).Joined)
	}
	// A cluster that cannot be asked fails the steps, which say why.
	strays := map[string][]string{}
	all, err := c.API().Nodes(ctx)
	for _, node := range all {
		if h := c.File.Host(node.Metadata.Name); h == nil || !h.IsNode() {
			strays[node.Metadata.Name] = []string{"a node"}
		}
	}
	if admin := etcd.AdminOf(c); c.State.Decisions.EtcdType == catalog.EtcdKubeKey {
		members, _ := admin.Members(ctx)
		unlisted, _ := members.Beside(admin.Expected())
		for _, name := range unlisted {
			h := c.Host(name)
			if isAtOldAddress := h != nil && (h.HasMoved() || c.State.Moving != nil && c.State.Moving.Hosts[name] != nil); !isAtOldAddress {
				strays[name] = append(strays[name], "a member of etcd")
			}
		}
	}
	for _, name := range leaving {
		delete(strays, name)
	}
	for _, name := range slices.Sorted(maps.Keys(strays)) {
		found = append(found, preflight.Finding{
			Check: preflight.CheckUnlisted, Severity: preflight.Warning,
			Message: fmt.Sprintf("%s is %s, but not in this file; it stays as it is", name, strings.Join(strays[name], " and ")),
			Fix:     "put it back into the file, or run 'kkbundle delete node " + name + "'",
		})
	}
	return found, err != nil || len(strays) > 0
}

// Readmit returns the state in which the file's hosts that were removed may join again, and refuses those that have not been cleaned since.
func Readmit(c *cluster.Cluster) (next state.Cluster, found preflight.Findings) {
	var still []string
	for _, name := range c.State.Removed {
		h := c.Host(name)
		if h == nil {
			still = append(still, name)
		} else if h.Facts.State.Cluster != nil && h.Facts.State.Cluster.ID == c.State.ID {
			found = append(found, preflight.Finding{
				Check: preflight.CheckRemoved, Host: name, Severity: preflight.Error, Message: "it was removed from the cluster, and has not been cleaned",
				Fix: "take it out of the file, or run 'kkbundle delete node " + name + "' to clean it; then it can join again",
			})
		}
	}
	next = c.State
	if len(still) < len(next.Removed) {
		next.Removed = still
		next.Revision++
	}
	return next, found
}
