package installer

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
	"kkbundle.dev/kkbundle/internal/catalog"
)

// recordOnAll changes the state that every host has.
func (c simulated) recordOnAll(change func(*state.Cluster)) {
	for _, h := range c.Hosts {
		change(h.Facts.State.Cluster)
	}
}

func (c simulated) beginRebuild(st *state.Cluster) {
	st.Rebuilding = &state.Rebuild{Members: cluster.Names(c.EtcdMembers())}
}

func (c simulated) inPlaceSteps() (*cluster.Steps, error) {
	c.install()
	c.recordOnAll(c.beginRebuild)
	clustertest.Answer(c.Cluster, "rebuild.progress", func(*clustertest.Machine, struct{}, []byte) (any, error) { return backup.Progress{}, nil })
	s := c.attached(state.RestoreInPlace)
	return inPlaceSteps(c.T.Context(), s, backup.Rebuild{Cluster: s.Cluster})
}

// rollbackSteps takes back an upgrade to the bundle's newest release.
func (c simulated) rollbackSteps() (*cluster.Steps, error) {
	c.install()
	first, _ := c.upgradeTo("")
	old := first.Cluster.UpgradePath.From
	c.Spec.Kubernetes.Version = old.KubernetesVersion
	clustertest.Answer(c.Cluster, "etcd.versions", func(*clustertest.Machine, struct{}, []byte) (any, error) { return etcd.Versions{Cluster: "3.6.0"}, nil })
	s := c.started(state.UpgradeRollback)
	s.Cluster.State.RollingBack = &state.Rollback{To: old}
	s.Cluster.UpgradePath = catalog.PlanRollback(c.File, c.Bundle.Index(), first.Cluster.State.Decisions, old)
	c.Must(s.Decide(c.T.Context(), preflight.WholeCluster, session.Choices{}))
	return rollbackSteps(c.T.Context(), s, UpgradeOptions{}, &backup.Backup{Contents: backup.Contents{Header: backup.Header{EtcdVersion: "3.5.21"}}})
}

// joinedElsewhere has hosts be set up for addresses of another subnet.
func (c simulated) joinedElsewhere(hosts ...*cluster.Host) {
	for _, h := range hosts {
		h.Facts.Identity = facts.Identity{Name: h.Name, IPs: []netip.Addr{netip.AddrFrom4([4]byte{198, 51, 100, h.IP().As4()[3]})}}
	}
}

func (c simulated) moveSteps(hosts ...*cluster.Host) (*cluster.Steps, error) {
	c.install()
	c.joinedElsewhere(hosts...)
	s := c.attached(state.MoveCommand)
	c.Must(s.PlanMove(c.T.Context()))
	return moveSteps(c.T.Context(), s)
}

func (c simulated) moveAllSteps() (*cluster.Steps, error) { return c.moveSteps(c.Hosts...) }
func (c simulated) moveOneSteps() (*cluster.Steps, error) { return c.moveSteps(c.Host("cp2")) }

func TestAMoveStopsAllHostsOnlyIfTheRestCannotServe(t *testing.T) {
	for _, c := range []struct {
		name    string
		moved   names
		downFor time.Duration
		offline bool
	}{
		{name: "the first control plane, whose API server still answers", moved: names{"cp1"}},
		{name: "the others are electing a leader", moved: names{"cp1"}, downFor: 40 * time.Second},
		{name: "the others have no quorum", moved: names{"cp1"}, downFor: time.Hour, offline: true},
		{name: "two of three", moved: names{"cp1", "cp2"}, offline: true},
	} {
		clustertest.Run(t, c.name, func(t *testing.T) {
			sim := shapes[2].fresh(t)
			sim.install()
			for _, name := range c.moved {
				sim.joinedElsewhere(sim.Host(name))
			}
			sim.Members[2].DownUntil = time.Now().Add(c.downFor)
			s := sim.attached(state.MoveCommand)
			sim.Must(s.PlanMove(t.Context()))
			offline, initNode := s.Cluster.State.Moving.Offline, s.Cluster.InitNode.Name
			if offline != c.offline || (!offline && slices.Contains(c.moved, initNode)) {
				t.Errorf("offline is %t, and the move is driven from %s", offline, initNode)
			}
		})
	}
}

func TestRecoveryKeepsWhatItReplaces(t *testing.T) {
	for _, o := range []order{
		{"nothing stops before every member has the new data", "restore-in-place", "haproxy", "stage@cp3", "claim-first@cp1 stop@cp1", ""},
		{"no member is swapped while another runs", "restore-in-place", "etcd-service", "stop@e1", "swap@cp1", ""},
		{"none starts while another has the old data", "restore-in-place", "haproxy", "swap@cp3", "start@cp1", ""},
		{"the old data outlives the check", "restore-in-place", "haproxy", "check@w2", "restored@cp1 tidy@cp1", ""},

		{"no kubelet stays ahead of an API server", "rollback", "haproxy", "nodes-4@cp3", "control-plane@cp1", ""},
		{"control planes go back one by one", "rollback", "haproxy", "control-plane@cp1", "control-plane@cp2", ""},
		{"etcd's data is turned back before its binary", "rollback", "etcd-service", "etcd-downgrade@cp1", "etcd-files@e1 etcd@e1", ""},

		{"every host knows of a move before it begins", "move", "haproxy", "claim@w2", "os@cp1 stop@cp1", ""},
		{"the relay lasts until etcd has the new URLs", "move", "haproxy", "etcd-members@cp1", "etcd-direct@cp2", ""},
		{"the old files outlive the check", "move", "haproxy", "check@w2", "moved@cp1 tidy@cp1", ""},
	} {
		o.test(t)
	}
}

func TestAClusterThatIsHalfWayTakesOnlyTheCommandThatFinishesIt(t *testing.T) {
	for _, c := range []struct {
		name  string
		given func(simulated)
		// refusal is part of what all commands are told, but for those that go on.
		refusal string
		goOn    []string
	}{
		{"a restore", func(c simulated) { c.recordOnAll(c.beginRebuild) }, "'kkbundle restore --in-place' is unfinished", names{state.RestoreInPlace}},
		{"a move", func(c simulated) {
			c.recordOnAll(func(st *state.Cluster) { st.Moving = &state.Move{} })
		}, "'kkbundle move' is unfinished", names{state.MoveCommand}},
		{"a rollback that keeps the data", func(c simulated) {
			c.recordOnAll(func(st *state.Cluster) { st.RollingBack = &state.Rollback{} })
		}, "'kkbundle upgrade --rollback' is unfinished", names{state.UpgradeRollback, state.RestoreInPlace}},
		{"a host has moved", func(c simulated) { c.joinedElsewhere(c.Host("w1")) }, "run 'kkbundle move'", names{state.MoveCommand}},
		{"two hosts are mixed up", func(c simulated) { c.Host("w1").Facts.Identity.Name = "w2" }, "it is the node w2", nil},
	} {
		clustertest.Run(t, c.name, func(t *testing.T) {
			sim := shapes[1].fresh(t)
			sim.install()
			c.given(sim)
			for _, command := range []string{"install", "upgrade", state.UpgradeRollback, state.RestoreInPlace, state.MoveCommand, "backup", "delete cluster"} {
				isRefused := slices.ContainsFunc(sim.started(command).Findings(), func(f preflight.Finding) bool { return strings.Contains(f.Message+f.Fix, c.refusal) })
				if goesOn := slices.Contains(append(c.goOn, "backup", "delete cluster"), command); isRefused == goesOn {
					t.Errorf("%s: refused is %v", command, isRefused)
				}
			}
		})
	}
}
