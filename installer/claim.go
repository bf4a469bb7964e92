package installer

import (
	"context"
	"reflect"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/network"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
)

// claim adds the steps that write the cluster's state to each host. The init node
// comes first: state on a worker alone would look like another cluster's to the next run.
func claim(l *cluster.Steps, c *cluster.Cluster, wanted state.Cluster) {
	observe := func(_ context.Context, h *cluster.Host) (engine.Work, error) {
		return recording(h, wanted, c.IsStale(h)), nil
	}
	first := l.Add("claim-first", []*cluster.Host{c.InitNode}, observe)
	rest := l.Add("claim", cluster.Without(c.Hosts, c.InitNode), observe)
	if !l.Lockstep {
		rest.Needs(first)
	}
}

// recording marks a stale member of etcd along with the new state, which would otherwise hide what it has missed.
func recording(h *cluster.Host, wanted state.Cluster, isStale bool) engine.Work {
	if h.Adopting {
		return engine.Do("adopt the host from KubeKey: record the cluster, its decisions and its files in "+string(state.OnHost), func(ctx context.Context) error {
			return state.Record(ctx, h.Conn, state.Entry{Cluster: &wanted})
		})
	}
	if have := h.Facts.State.Cluster; have != nil && reflect.DeepEqual(*have, wanted) {
		return nil
	}
	return engine.Do("record the cluster and its decisions in "+string(state.OnHost), func(ctx context.Context) error {
		before, err := network.SurveyProc.Call(ctx, h.Conn, struct{}{})
		if err != nil {
			return err
		}
		before.Hostname = h.Facts.Hostname
		entry := state.Entry{Cluster: &wanted, Before: before}
		if isStale {
			entry.Done = map[string]string{state.EtcdStale: "yes"}
		}
		return state.Record(ctx, h.Conn, entry)
	})
}

func writeState(what string, s state.Cluster) cluster.Observer {
	return cluster.Always(what, func(ctx context.Context, h *cluster.Host) error {
		return state.Record(ctx, h.Conn, state.Entry{Cluster: &s})
	})
}
