package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/manifest"
)

const (
	healthLimit = 2 * time.Minute
)

// settings returns the bootstrap settings that a member has or, if it has never been set up, whether it must join.
func (c *Component) settings(ctx context.Context, h *cluster.Host) (b bootstrap, joins bool, err error) {
	files, err := converge.Read(ctx, h.Conn, EnvFile)
	if err != nil {
		return b, false, err
	}
	if h.Facts.State.Owns(EnvFile) {
		b = bootstrapIn(files[EnvFile])
	}
	if !HasVoted(h) {
		// An initial member that was wiped after the cluster had come up joins it like any other.
		wiped := b.state == "" && c.InitNode.Joined() && slices.ContainsFunc(c.EtcdHosts(), HasVoted)
		return c.newCluster(), !c.isInitialMember(h) || wiped || b.state == "existing", nil
	}
	if stale, err := IsStillStale(ctx, c.Cluster, h); err != nil || stale {
		return b, true, err
	}
	wal := c.Spec.Etcd.DataDir + "/member/wal"
	if lost, err := converge.Lacking(ctx, h.Conn, wal); err != nil {
		return b, false, err
	} else if len(lost) > 0 && len(c.File.HostsWithRole(manifest.RoleEtcd)) == 1 {
		return b, false, engine.Explain(fmt.Errorf("etcd's data is gone: there is no %s, and starting it would give an empty cluster", wal), nil, LostDataFix)
	} else if len(lost) > 0 {
		return b, true, nil
	}
	b.cluster = cmp.Or(b.cluster, memberName(h)+"="+c.peerURL(h))
	b.state = cmp.Or(b.state, "existing")
	return b, false, nil
}

// LostDataFix says what to do when a member has lost its data, and no other can give it back.
const LostDataFix = "mount the disk that holds it; or run 'kkbundle restore --in-place', which goes back to the newest backup"

// HasVoted reports whether a host has been a voting member of the service.
func HasVoted(h *cluster.Host) bool {
	_, voted := h.Facts.State.Done[state.EtcdVoted]
	return voted
}

// Start observes that members which are not running are started. They start
// together, since none is ready before a quorum is.
func (c *Component) Start(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	b, joins, err := c.settings(ctx, h)
	if err != nil || joins {
		return nil, err
	}
	if running, err := c.isRunning(ctx, h); err != nil || running {
		return nil, err
	}
	return converge.Observe(ctx, h.Conn, c.running(h, b))
}

func (c *Component) isRunning(ctx context.Context, h *cluster.Host) (bool, error) {
	units, err := systemd.Show(ctx, h.Conn.Run, Unit)
	return units[Unit].Active(), err
}

// Member observes one member: that it has joined, runs with its current settings
// and is healthy. Its step takes one host at a time, so the quorum holds.
func (c *Component) Member(ctx context.Context, h *cluster.Host) (work engine.Work, err error) {
	b, joins, err := c.settings(ctx, h)
	if err != nil {
		return nil, err
	}
	running, err := c.isRunning(ctx, h)
	switch {
	case err != nil:
	case joins && HasVoted(h):
		work.Add("replace this member of etcd, whose data is lost or out of date, from the others", func(ctx context.Context) error { return c.join(ctx, h, true) })
	case joins:
		work.Add("join etcd as a learner, then as a voting member", func(ctx context.Context) error { return c.join(ctx, h, false) })
	case running:
		work, err = converge.Observe(ctx, h.Conn, c.running(h, b))
	}
	if err != nil {
		return nil, err
	}
	if isSettled := len(work) == 0 && running && HasVoted(h) && c.ctl(h).Healthy(ctx) == nil; !isSettled {
		if !joins && HasVoted(h) {
			work = append(work, c.revive(ctx, h)...)
		}
		work = append(work, c.onceHealthy(h, state.EtcdVoted)...)
	}
	if joins { // The join takes the drop-in away first.
		work.Add("keep etcd from starting without its data", func(ctx context.Context) error { return converge.Apply(ctx, h.Conn, c.noBootstrap()) })
		return work, nil
	}
	guard, err := converge.Observe(ctx, h.Conn, c.noBootstrap())
	return append(work, guard...), err
}

// revive returns the work on a member that was down before the run, or whose replacement was cut off, while the others have a quorum.
// One that ran until this run changed its settings is not broken: those are.
func (c *Component) revive(ctx context.Context, h *cluster.Host) engine.Work {
	admin := AdminOf(c.Cluster)
	if report, _ := admin.ProbeOn(ctx, h); report.Learner {
		return engine.Do("give this member of etcd its vote", func(ctx context.Context) error { return c.join(ctx, h, false) })
	}
	if h.Facts.Units[Unit].Active() || !admin.WorksWithout(ctx, h) {
		return nil
	}
	return engine.Do("replace this member of etcd from the others, if it does not start with its own data", func(ctx context.Context) error {
		if err := c.awaitHealth(ctx, h); !errors.Is(err, ErrExits) {
			return err
		}
		if err := c.join(ctx, h, true); err != nil {
			return err
		}
		return converge.Apply(ctx, h.Conn, c.noBootstrap())
	})
}

// onceHealthy waits for a host's member, and then marks key as done in the host's state.
func (c *Component) onceHealthy(h *cluster.Host, key string) engine.Work {
	return engine.Do("wait for etcd to be healthy", func(ctx context.Context) error {
		if err := c.awaitHealth(ctx, h); err != nil {
			return err
		}
		return state.Record(ctx, h.Conn, state.Entry{Done: map[string]string{key: memberName(h)}})
	})
}

func (c *Component) awaitHealth(ctx context.Context, h *cluster.Host) error {
	exits := 0
	err := engine.Until(ctx, healthLimit, time.Second, func() error {
		err := c.ctl(h).Healthy(ctx)
		units, showErr := systemd.Show(ctx, h.Conn.Run, Unit)
		if err == nil && !units[Unit].Active() { // The answer may have been the last of the process that is being replaced.
			return cmp.Or(showErr, errors.New("etcd is still restarting"))
		} else if err == nil {
			return nil
		}
		// An etcd that keeps exiting will not be cured by waiting.
		if showErr == nil && units[Unit].PID == 0 {
			if exits++; exits == 3 {
				return engine.Lasting(ErrExits)
			}
		}
		return fmt.Errorf("etcd is not healthy: %w", err)
	})
	return converge.ExplainUnit(ctx, h.Conn, Unit, err)
}

// join adds a member. With replace, whatever data it has makes way for the others'.
func (c *Component) join(ctx context.Context, h *cluster.Host, replace bool) error {
	if replace {
		if err := systemd.Control(ctx, h.Conn.Run, "stop", Unit); err != nil {
			return err
		}
		if err := SetAside(ctx, c.Cluster, h); err != nil {
			return err
		}
	}
	err := AdminOf(c.Cluster).Admit(ctx, h, func(members string) error { return c.startEmpty(ctx, h, bootstrap{members, "existing"}) })
	if err != nil || !HasVoted(h) {
		return converge.ExplainUnit(ctx, h.Conn, Unit, err)
	}
	return DropAside(ctx, c.Cluster, h)
}

// startEmpty starts a member that is to take its data from the others. One that has lost its own may
// start only once it has its new settings: with the old ones it would become a cluster by itself.
func (c *Component) startEmpty(ctx context.Context, h *cluster.Host, b bootstrap) error {
	if err := converge.Apply(ctx, h.Conn, c.running(h, b)); err != nil || !HasVoted(h) {
		return err
	}
	if err := converge.Apply(ctx, h.Conn, c.noBootstrap().Withdrawn()); err != nil {
		return err
	}
	return systemd.Control(ctx, h.Conn.Run, "daemon-reload") // The unit tries again by itself.
}

// etcdctl runs that binary against one member, through the v3 API only. The gateway's /health may be a v2 request: see RetireV2.
type etcdctl struct {
	access
	run systemd.Runner
}

func (c *Component) ctl(h *cluster.Host) etcdctl {
	cert, key := certFiles("admin", h)
	return etcdctl{access{c.clientURL(h), CAFile, cert, key}, h.Conn.Run}
}

func (c etcdctl) do(ctx context.Context, limit time.Duration, args ...string) (remote.Output, error) {
	flags := []string{
		cluster.BinDir + "/etcdctl", "--endpoints=" + c.Endpoint, "--cacert=" + c.CAFile, "--cert=" + c.CertFile, "--key=" + c.KeyFile,
		"--command-timeout=" + limit.String(),
	}
	return c.run(ctx, remote.Command{Args: append(flags, args...), Timeout: limit + time.Minute})
}

// Healthy returns nil if the member can take part in a decision, which needs a quorum.
func (c etcdctl) Healthy(ctx context.Context) error {
	_, err := c.do(ctx, 3*time.Second, "endpoint", "health")
	return err
}
