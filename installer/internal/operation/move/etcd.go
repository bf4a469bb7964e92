package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// etcd keeps its members' URLs in its own data, and changes them only with a quorum, which it cannot have while most of them are wrong.
// Restoring one member's data, or --force-new-cluster, would drop the last writes that only others had on disk. So the members instead
// find each other through a relay that leads from the old addresses to the new, and agree on the new URLs as on any change.
// They use it as their proxy: https://github.com/etcd-io/etcd/blob/v3.6.15/client/pkg/transport/transport.go#L42

// Relayed returns the members that need the relay.
func (m Move) Relayed() []*cluster.Host {
	members := m.EtcdMembers()
	if !m.Offline || len(members) < 2 || !m.ChangesMembers() {
		return nil
	}
	return members
}

// ChangesMembers reports whether etcd's list of members is still to be changed.
func (m Move) ChangesMembers() bool {
	return len(m.moved(m.EtcdMembers())) > 0 && !m.isDone(urlsDone, m.EtcdMembers()...)
}

// named returns a member's peer URL with its host's name. The members take those on the way, since one's new address may be another's old one.
func (m Move) named(h *cluster.Host) string {
	_, own := etcd.Identity(m.Cluster, h)
	return "https://" + h.Name + own[strings.LastIndex(own, ":"):]
}

// routes returns where the relay leads. The old addresses are in it only while no member has a new one.
func (m Move) routes(withOld bool) map[string]string {
	routes := map[string]string{}
	hostPort := func(url string) string { return strings.TrimPrefix(url, "https://") }
	for _, member := range etcd.AdminOf(m.Cluster).Expected() { // A member's HTTP gateway is its own client.
		routes[hostPort(member.Endpoint)] = hostPort(member.Endpoint)
	}
	old := map[string]string{}
	for _, h := range m.EtcdMembers() {
		_, url := etcd.Identity(m.Cluster, h)
		to := hostPort(url)
		routes[to] = to
		routes[hostPort(m.named(h))] = to
		for _, change := range m.Move.Hosts[h.Name] {
			if withOld && change.To == h.IP() {
				old[netip.AddrPortFrom(change.From, netip.MustParseAddrPort(to).Port()).String()] = to
			}
		}
	}
	maps.Copy(routes, old)
	return routes
}

// Relay observes that a stopped member will reach the others through its host's relay, which lasts as long as this run.
func (m Move) Relay(_ context.Context, h *cluster.Host) (engine.Work, error) {
	return engine.Do("have etcd find its members at their new addresses, through a relay", func(ctx context.Context) error {
		work, err := m.memberCertificates(true)(ctx, h)
		if err = cmp.Or(err, work.Apply(ctx)); err != nil {
			return err
		}
		proxy, err := relayProc.Call(ctx, h.Conn, m.routes(!m.isDone(namesDone, m.EtcdMembers()...)))
		if err != nil {
			return err
		}
		return m.setProxy(ctx, h, proxy)
	}), nil
}

const (
	proxyVariable = "HTTPS_PROXY"
	relayPrefix   = "http://127.0.0.1:"
	relayDropIn   = cluster.UnitDir + "/" + etcd.Unit + ".d/kkbundle-move.conf"
)

func isRelay(variable kubeyaml.Node) bool {
	return variable.Get("name").Text() == proxyVariable && strings.HasPrefix(variable.Get("value").Text(), relayPrefix)
}

// setProxy gives a member a proxy or, with "", takes it away.
func (m Move) setProxy(ctx context.Context, h *cluster.Host, proxy string) error {
	if m.State.Decisions.EtcdType == catalog.EtcdKubeadm {
		return kubernetes.StaticPod{Cluster: m.Cluster, Host: h, Name: "etcd"}.Edit(ctx, func(pod kubeyaml.Node) {
			container := pod.MainContainer()
			if container.Get("env").DeleteItems(isRelay); proxy != "" {
				container.SetEnv(proxyVariable, proxy)
			} else if len(container.Get("env").Items()) == 0 {
				container.Delete("env")
			}
		})
	}
	set := converge.Set{Part: state.PartEtcd, Files: []converge.File{{
		Path: relayDropIn, Content: []byte("[Service]\nEnvironment=NO_PROXY= no_proxy= " + proxyVariable + "=" + proxy + "\n"),
	}}}
	if proxy == "" {
		set = set.Withdrawn()
	}
	if err := converge.Apply(ctx, h.Conn, set); err != nil {
		return err
	}
	return systemd.Control(ctx, h.Conn.Run, "daemon-reload")
}

func (m Move) hasProxy(ctx context.Context, h *cluster.Host) (bool, error) {
	if m.State.Decisions.EtcdType == catalog.EtcdKubeadm {
		container, err := kubernetes.StaticPod{Cluster: m.Cluster, Host: h, Name: "etcd"}.Container(ctx)
		return slices.ContainsFunc(container.Get("env").Items(), isRelay), err
	}
	lacking, err := converge.Lacking(ctx, h.Conn, relayDropIn)
	return len(lacking) == 0, err
}

// Direct observes that a member has no relay, and stops it if it has.
func (m Move) Direct(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	if has, err := m.hasProxy(ctx, h); err != nil || (!has && len(m.Relayed()) == 0) {
		return nil, err
	}
	return engine.Later("stop etcd again, and take the relay away", func(ctx context.Context) (engine.Work, error) {
		work, err := cluster.Sequence(kubernetes.Halt(m.Cluster), m.memberCertificates(false))(ctx, h)
		work.Add("", func(ctx context.Context) error { return m.setProxy(ctx, h, "") })
		return work, err
	}), nil
}

// Members observes that etcd lists its members at their new addresses. It needs a quorum.
func (m Move) Members(context.Context, *cluster.Host) (engine.Work, error) {
	return engine.Do("give etcd's members their new URLs", func(ctx context.Context) error {
		named := map[string]string{}
		final := map[string]string{}
		for _, h := range m.moved(m.EtcdMembers()) {
			name, url := etcd.Identity(m.Cluster, h)
			named[name] = m.named(h)
			final[name] = url
		}
		if !m.isDone(namesDone, m.EtcdMembers()...) {
			if err := m.setURLs(ctx, named, namesDone); err != nil {
				return err
			}
		}
		for _, h := range m.Relayed() {
			if _, err := relayProc.Call(ctx, h.Conn, m.routes(false)); err != nil {
				return err
			}
		}
		return m.setURLs(ctx, final, urlsDone)
	}), nil
}

// setURLs also waits until each member that depends on the relay has applied the change, as a healthy one has.
func (m Move) setURLs(ctx context.Context, urls map[string]string, key string) error {
	admin := etcd.AdminOf(m.Cluster)
	if err := admin.SetPeerURLs(ctx, urls); err != nil {
		return err
	}
	for _, h := range m.Relayed() {
		err := engine.Until(ctx, 2*time.Minute, 500*time.Millisecond, func() error {
			report, err := admin.ProbeOn(ctx, h)
			isBehind := slices.ContainsFunc(report.Peers, func(p etcd.Peer) bool { return urls[p.Name] != "" && !slices.Contains(p.PeerURLs, urls[p.Name]) })
			if err == nil && (isBehind || len(report.Peers) == 0) {
				return errors.New("it has not learnt the new URLs")
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("etcd's member on %s: %w", h.Name, err)
		}
	}
	return m.record(ctx, key, m.EtcdMembers()...)
}
