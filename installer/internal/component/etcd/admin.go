package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/manifest"
)

// StackedCertDir holds the certificates of an etcd that kubeadm runs.
const StackedCertDir = cluster.KubeDir + "/pki/etcd"

// Admin looks at and changes the members of a cluster's etcd, of any type. It needs no bundle and no etcdctl.
type Admin struct {
	cluster *cluster.Cluster
	access  func(from *cluster.Host, endpoint string) access
}

// AdminOf returns the Admin of the etcd type that the cluster has recorded.
func AdminOf(c *cluster.Cluster) Admin {
	return Admin{c, func(from *cluster.Host, endpoint string) access {
		switch c.State.Decisions.EtcdType {
		case catalog.EtcdExternal:
			files := AccessOf(c)
			return access{endpoint, files.CAFile, files.CertFile, files.KeyFile}
		case catalog.EtcdKubeKey:
			cert, key := certFiles("admin", from)
			return access{endpoint, CAFile, cert, key}
		}
		return access{endpoint, StackedCertDir + "/ca.crt", StackedCertDir + "/healthcheck-client.crt", StackedCertDir + "/healthcheck-client.key"}
	}}
}

func (a Admin) role() (role manifest.Role, port int) {
	if a.cluster.State.Decisions.EtcdType == catalog.EtcdKubeKey {
		return manifest.RoleEtcd, a.cluster.Spec.Etcd.Port
	}
	return manifest.RoleControlPlane, 2379
}

// Hosts returns the connected hosts from which etcd can be asked: its members' or, for an external one, the control planes.
func (a Admin) Hosts() []*cluster.Host {
	role, _ := a.role()
	return a.cluster.With(role)
}

// Expected is a member that the Cluster file gives. An external one has no Host.
type Expected struct{ Host, Endpoint string }

// Expected returns the Cluster file's members, reached or not.
func (a Admin) Expected() (members []Expected) {
	if a.cluster.State.Decisions.EtcdType == catalog.EtcdExternal {
		for _, endpoint := range a.cluster.Spec.Etcd.External.Endpoints {
			members = append(members, Expected{Endpoint: endpoint})
		}
		return members
	}
	role, port := a.role()
	for _, spec := range a.cluster.File.HostsWithRole(role) {
		members = append(members, Expected{spec.NodeName(), "https://" + net.JoinHostPort(spec.InternalIPs()[0].String(), strconv.Itoa(port))})
	}
	return members
}

// asker picks the host that asks a member: its own or, since a member may work although SSH does not reach it, another.
func (a Admin) asker(hostName, endpoint string) (*cluster.Host, access, error) {
	hosts := a.Hosts()
	if len(hosts) == 0 {
		return nil, access{}, errors.New("no host that may ask it can be reached")
	}
	from := hosts[max(0, slices.IndexFunc(hosts, func(h *cluster.Host) bool { return h.Name == hostName }))]
	// A host that is still to be added has no certificate.
	if i := slices.IndexFunc(hosts, isInstalled); i >= 0 && !isInstalled(from) && from.Name != hostName {
		from = hosts[i]
	}
	return from, a.access(from, endpoint), nil
}

func isInstalled(h *cluster.Host) bool { return h.Facts.State.Cluster != nil }

// Probe asks one member. It fails unless the member can take part in a decision, and returns what it learnt either way.
func (a Admin) Probe(ctx context.Context, m Expected) (Report, error) { return a.probe(ctx, m, false) }

// ProbeOn is Probe for the member on a connected host, which must have the role for one.
func (a Admin) ProbeOn(ctx context.Context, h *cluster.Host) (Report, error) {
	all := a.Expected()
	return a.Probe(ctx, all[slices.IndexFunc(all, func(m Expected) bool { return m.Host == h.Name })])
}

func (a Admin) probe(ctx context.Context, m Expected, listOnly bool) (Report, error) {
	from, access, err := a.asker(m.Host, m.Endpoint)
	if err != nil {
		return Report{}, err
	}
	return probeProc.Call(ctx, from.Conn, probe{access, listOnly})
}

// Status is a member that etcd lists, and how it is.
type Status struct {
	Peer
	// Host is the node name of the Cluster file's host with its address, or "". Endpoint is "" if it has never started.
	Expected
	Version  string
	Leader   bool
	Revision int64
	// Problem is nil if it is healthy.
	Problem error
}

func (m Status) String() string { return cmp.Or(m.Host, m.Name, strings.Join(m.PeerURLs, ",")) }

// Members are all the members of one etcd.
type Members []Status

// Members asks the first member that answers for the list, and each listed member for its health.
// It works without a quorum, and fails only if no member answers.
func (a Admin) Members(ctx context.Context) (Members, error) {
	errs := []error{errors.New("no member of etcd answers")}
	for _, expected := range a.Expected() {
		if h := a.cluster.Host(expected.Host); h != nil && a.cluster.IsStale(h) { // It would list the members of the etcd from before.
			continue
		}
		report, err := a.probe(ctx, expected, true)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", cmp.Or(expected.Host, expected.Endpoint), err))
			continue
		}
		members := make(Members, len(report.Peers))
		var wg sync.WaitGroup
		for i, peer := range report.Peers {
			wg.Go(func() { members[i] = a.statusOf(ctx, peer) })
		}
		wg.Wait()
		slices.SortFunc(members, func(a, b Status) int { return cmp.Compare(a.String(), b.String()) })
		return members, ctx.Err()
	}
	return nil, errors.Join(errs...)
}

func (a Admin) statusOf(ctx context.Context, peer Peer) Status {
	m := Status{Peer: peer, Problem: errors.New("it was added, but has never started")}
	for _, spec := range a.cluster.Spec.Hosts {
		if slices.ContainsFunc(spec.InternalIPs(), peer.IsAt) {
			m.Host = spec.NodeName()
		}
	}
	if len(peer.ClientURLs) > 0 {
		m.Endpoint = peer.ClientURLs[0]
		report, err := a.Probe(ctx, m.Expected)
		m.Version = report.Version
		m.Leader = report.Leader
		m.Revision = report.Revision
		m.Problem = err
	}
	return m
}

// IsAt reports whether the other members reach this one at an address.
func (p Peer) IsAt(address netip.Addr) bool {
	return slices.ContainsFunc(p.PeerURLs, func(text string) bool {
		u, err := url.Parse(text)
		return err == nil && u.Hostname() == address.String()
	})
}

// Unhealthy returns the problems of all members that have one, or nil.
func (ms Members) Unhealthy() (err error) {
	for _, m := range ms {
		if m.Problem != nil {
			err = errors.Join(err, fmt.Errorf("etcd's member %s: %w", m, m.Problem))
		}
	}
	return err
}

// Beside compares the members of an etcd service with those of the file. It returns the names of
// the hosts that have a member which the file lacks, and of those that lack the one it gives them.
func (ms Members) Beside(expected []Expected) (unlisted, absent []string) {
	for _, m := range ms {
		if m.Name != "" && !slices.ContainsFunc(expected, func(e Expected) bool { return e.Host == m.Host }) {
			unlisted = append(unlisted, strings.ToLower(strings.TrimPrefix(m.Name, "etcd-")))
		}
	}
	for _, e := range expected {
		if !slices.ContainsFunc(ms, func(m Status) bool { return m.Host == e.Host }) {
			absent = append(absent, e.Host)
		}
	}
	return unlisted, absent
}

// Source returns a healthy voting member, whose data is therefore current: the preferred host's if it is one.
func (ms Members) Source(preferred string) (Status, error) {
	fit := slices.DeleteFunc(slices.Clone(ms), func(m Status) bool { return m.Problem != nil || m.IsLearner })
	if len(fit) == 0 {
		return Status{}, errors.Join(errors.New("no member of etcd is healthy"), ms.Unhealthy())
	}
	return fit[max(0, slices.IndexFunc(fit, func(m Status) bool { return m.Host == preferred }))], nil
}

// AwaitHealthy waits until every member is healthy, apart from those on the hosts named.
func (a Admin) AwaitHealthy(ctx context.Context, except ...string) error {
	return engine.Until(ctx, healthLimit, time.Second, func() error {
		members, err := a.Members(ctx)
		members = slices.DeleteFunc(members, func(m Status) bool { return slices.Contains(except, m.Host) })
		return cmp.Or(err, members.Unhealthy())
	})
}

// AwaitBeforeRestart is AwaitHealthy for a step that is about to restart a member. Its error has the fix.
func (a Admin) AwaitBeforeRestart(ctx context.Context, except ...string) error {
	return engine.Explain(a.AwaitHealthy(ctx, except...), nil, "bring every member back, then run the same command again")
}

// Remove takes a member out, and does nothing if it is out already. A leader first hands over,
// so that no write waits for an election. Whether the quorum can spare it is for the caller to judge.
func (a Admin) Remove(ctx context.Context, id uint64) error {
	// etcd refuses a change of members for some seconds after another. https://github.com/etcd-io/etcd/blob/v3.5.21/server/etcdserver/server.go#L88
	return engine.Until(ctx, healthLimit, time.Second, func() error {
		members, err := a.Members(ctx)
		i := slices.IndexFunc(members, func(m Status) bool { return m.ID == id })
		if err != nil || i < 0 {
			return err
		}
		leaving := members[i]
		if len(members) == 1 {
			return engine.Lasting(fmt.Errorf("%s is etcd's only member", leaving))
		}
		stays, err := slices.Delete(members, i, i+1).Source("")
		if err != nil {
			return err
		}
		if leaving.Leader {
			_ = a.change(ctx, leaving, "/v3/maintenance/transfer-leadership", memberRequest{TargetID: stays.ID}) // If this fails, the others elect one.
		}
		return a.change(ctx, stays, "/v3/cluster/member/remove", memberRequest{ID: id})
	})
}

// memberRequest has the fields of the requests that change members: https://etcd.io/docs/v3.5/dev-guide/api_reference_v3/
type memberRequest struct {
	ID        uint64   `json:"ID,string,omitempty"`
	TargetID  uint64   `json:"targetID,string,omitempty"`
	PeerURLs  []string `json:"peerURLs,omitempty"`
	IsLearner bool     `json:"isLearner,omitempty"`
}

func (a Admin) change(ctx context.Context, at Status, path string, request any) error {
	from, access, err := a.asker(at.Host, at.Endpoint)
	if err == nil {
		_, err = changeProc.Call(ctx, from.Conn, change{access, path, cluster.JSON(request)})
	}
	return err
}
