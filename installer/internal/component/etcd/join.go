package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/remote"
)

// ErrExits is matched by the error for a member that does not stay up.
var ErrExits = errors.New("etcd exits as soon as it starts")

// other returns a healthy voting member on another host than h.
func (a Admin) other(ctx context.Context, h *cluster.Host) (peer Status, all []Peer, _ error) {
	for _, expected := range a.Expected() {
		if on := a.cluster.Host(expected.Host); on == h || (on != nil && a.cluster.IsStale(on)) {
			continue
		}
		if report, err := a.Probe(ctx, expected); err == nil && !report.Learner && len(report.Peers) > 0 {
			return Status{Expected: expected}, report.Peers, nil
		}
	}
	return peer, nil, errors.New("no other member of etcd is healthy")
}

// SettleLimit is how long etcd gets to start or elect a leader, and an API server to give up on a member, before a plan counts them as down.
const SettleLimit = time.Minute

// WorksWithout reports whether etcd has a quorum although a host's member is away.
func (a Admin) WorksWithout(ctx context.Context, h *cluster.Host) bool {
	_, _, err := a.other(ctx, h)
	return err == nil
}

// Admit makes a host a voting member. start must have it run with a value of --initial-cluster, and the state "existing".
// It joins as a learner, which has no vote, so the quorum holds whatever becomes of it.
func (a Admin) Admit(ctx context.Context, h *cluster.Host, start func(initialCluster string) error) error {
	name, peerURL := Identity(a.cluster, h)
	lost, err := converge.Lacking(ctx, h.Conn, DataDir(a.cluster)+"/member/wal")
	if err != nil {
		return err
	}
	var peer Status
	var members []Peer
	find := func() int {
		return slices.IndexFunc(members, func(m Peer) bool { return slices.Contains(m.PeerURLs, peerURL) })
	}
	// etcd refuses a change of members for some seconds after another. https://github.com/etcd-io/etcd/blob/v3.5.21/server/etcdserver/server.go#L88
	err = engine.Until(ctx, healthLimit, 2*time.Second, func() (err error) {
		if peer, members, err = a.other(ctx, h); err != nil {
			return err
		}
		switch i := find(); {
		case i < 0:
			err = a.change(ctx, peer, "/v3/cluster/member/add", memberRequest{PeerURLs: []string{peerURL}, IsLearner: true})
		case members[i].Name != "" && len(lost) > 0: // It ran once and has lost its data; it can only come back as a new member.
			err = a.change(ctx, peer, "/v3/cluster/member/remove", memberRequest{ID: members[i].ID})
		default:
			return nil
		}
		return cmp.Or(err, errors.New("the list of members has just changed"))
	})
	if err != nil {
		return engine.Explain(err, nil, "bring the other members back first; 'kkbundle status' shows them")
	}
	self := members[find()]
	members[find()].Name = name
	var list []string
	for _, m := range members {
		list = append(list, m.Name+"="+m.PeerURLs[0])
	}
	if err := start(strings.Join(list, ",")); err != nil || !self.IsLearner {
		return err
	}
	// A request that timed out may have been carried out, so the list decides.
	return engine.Until(ctx, healthLimit, time.Second, func() (err error) {
		if peer, members, err = a.other(ctx, h); err != nil || (find() >= 0 && !members[find()].IsLearner) {
			return err
		}
		return a.change(ctx, peer, "/v3/cluster/member/promote", memberRequest{ID: self.ID})
	})
}

// asideDir is inside member, the one entry of the data directory that is known to be the cluster's. etcd reads only snap and wal there.
const asideDir = "/member/replaced"

// SetAside moves a stopped member's data to where etcd does not look, until DropAside. It no longer counts as stale.
func SetAside(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	if err := asideProc.Do(ctx, h.Conn, DataDir(c)); err != nil {
		return err
	}
	return state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{state.EtcdStale: ""}})
}

var asideProc = remote.NewProc("etcd.aside", func(_ context.Context, dir string, _ io.Reader) (none struct{}, _ error) {
	if err := os.MkdirAll(dir+asideDir, 0o700); err != nil {
		return none, err
	}
	aside, err := os.MkdirTemp(dir+asideDir, "")
	if err != nil {
		return none, err
	}
	return none, MoveData(dir+"/member", aside, "wal", "snap")
})

// MoveData renames those of the named directories that exist, durably and in their order. A member has data exactly when it has wal.
func MoveData(from, to string, names ...string) error {
	for _, name := range names {
		err := os.Rename(filepath.Join(from, name), filepath.Join(to, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err = cmp.Or(err, atomicfile.SyncDir(to), atomicfile.SyncDir(from)); err != nil {
			return err
		}
	}
	return nil
}

// DropAside removes what SetAside kept.
func DropAside(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	_, err := h.Conn.Run(ctx, remote.Command{Args: []string{"rm", "-rf", "--", DataDir(c) + asideDir}})
	return err
}

// IsStillStale is cluster.IsStale at this moment of the run.
func IsStillStale(ctx context.Context, c *cluster.Cluster, h *cluster.Host) (bool, error) {
	if !c.IsStale(h) {
		return false, nil
	}
	now, err := state.Read.Call(ctx, h.Conn, struct{}{})
	if err != nil {
		return false, err
	}
	return now.Missed(c.State.EtcdGeneration), nil
}

// SetPeerURLs gives the members that have these names these URLs, one after another.
func (a Admin) SetPeerURLs(ctx context.Context, urls map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(urls)) {
		err := engine.Until(ctx, healthLimit, time.Second, func() error {
			peer, members, err := a.other(ctx, nil)
			i := slices.IndexFunc(members, func(m Peer) bool { return m.Name == name })
			if err != nil || i < 0 || slices.Equal(members[i].PeerURLs, []string{urls[name]}) {
				return err
			}
			return a.change(ctx, peer, "/v3/cluster/member/update", memberRequest{ID: members[i].ID, PeerURLs: []string{urls[name]}})
		})
		if err != nil {
			return fmt.Errorf("giving etcd's member %s the URL %s: %w", name, urls[name], err)
		}
	}
	return nil
}
