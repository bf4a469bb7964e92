package session

import (
	"context"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/manifest"
)

func (s *Session) connectAll(ctx context.Context) error {
	var mu sync.Mutex
	options := &remote.Options{KnownHosts: s.KnownHosts, Agent: s.agents.forArch, Prompt: s.Prompt, Log: s.Log.Write, Notify: func(host, text string) {
		mu.Lock()
		defer mu.Unlock()
		s.Tell(host, text)
	}}
	var order []int
	s.peerCache, order = s.newPeerCache()
	options.PeerCache = s.peerCache
	specs := s.File.Spec.Hosts
	hosts := make([]*cluster.Host, len(specs))
	errs := make([]error, len(specs))
	slots := make(chan struct{}, len(specs))
	if s.Parallel > 0 {
		slots = make(chan struct{}, s.Parallel)
	}
	var wg sync.WaitGroup
	for _, i := range order {
		if spec := &specs[i]; s.uses(spec) {
			slots <- struct{}{}
			wg.Go(func() {
				defer func() { <-slots }()
				var conn *remote.Conn
				if conn, errs[i] = remote.Connect(ctx, target(spec), options); errs[i] == nil {
					hosts[i], errs[i] = s.examine(ctx, conn, func(text string) { options.Notify(spec.NodeName(), text) })
				}
			})
		}
	}
	wg.Wait()
	for i, h := range hosts {
		if h != nil {
			s.include(h, &specs[i])
		} else if errs[i] != nil {
			s.found = append(s.found, preflight.Unreachable(specs[i].NodeName(), errs[i]))
			s.unreached = append(s.unreached, &specs[i])
		}
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && fault.KindOf(err) == fault.Damaged }); i >= 0 {
		return errs[i]
	}
	return s.Interrupted(ctx)
}

func (s *Session) uses(spec *manifest.Host) bool {
	isIdle := s.idle != nil && s.idle(spec)
	return len(spec.Roles) > 0 && !isIdle
}

func target(spec *manifest.Host) remote.Target {
	t := remote.Target{
		Name: spec.NodeName(), Address: spec.Address, Port: spec.Port, User: spec.User,
		Password: spec.Password, SudoPassword: spec.SudoPassword,
		PrivateKey: spec.PrivateKey, PrivateKeyPath: spec.PrivateKeyPath, Passphrase: spec.Passphrase,
		Timeout: time.Duration(spec.Timeout) * time.Second,
	}
	if spec.Bastion != "" {
		t.Bastion = &remote.Target{Address: spec.Bastion, Port: spec.BastionPort, User: spec.BastionUser}
	}
	return t
}

// examine locks a host and gathers its facts. It closes the connection if it fails.
func (s *Session) examine(ctx context.Context, conn *remote.Conn, waiting func(string)) (*cluster.Host, error) {
	h := &cluster.Host{Conn: conn}
	var err error
	if !s.DryRun {
		err = conn.Lock(ctx, s.name+" by "+operator(), waiting)
	}
	if err == nil {
		h.Facts, err = facts.Gather.Call(ctx, conn, struct{}{})
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	h.Skew = time.Until(h.Facts.Clock)
	return h, nil
}

func (s *Session) include(h *cluster.Host, spec *manifest.Host) {
	h.Name = spec.NodeName()
	h.Spec = spec
	h.IPs = spec.InternalIPs()
	s.Cluster.Hosts = append(s.Cluster.Hosts, h)
}

func operator() string {
	machine, _ := os.Hostname()
	if u, err := user.Current(); err == nil {
		return u.Username + "@" + machine
	}
	return machine
}

// newPeerCache returns the run's peer cache, or nil, and the indexes of the file's hosts in the
// order of connecting. The peer cache's host is first, since the others may wait for it.
func (s *Session) newPeerCache() (_ *remote.PeerCache, order []int) {
	spec := cluster.PeerCacheHost(s.File)
	for i := range s.File.Spec.Hosts {
		if &s.File.Spec.Hosts[i] == spec {
			order = slices.Insert(order, 0, i)
		} else {
			order = append(order, i)
		}
	}
	if spec == nil {
		return nil, order
	}
	return remote.NewPeerCache(spec.NodeName(), netip.AddrPortFrom(spec.InternalIPs()[0], remote.PeerCachePort), func() {
		s.Cluster.Notef("some large files could not be fetched from %s, and were sent from this machine instead, which is slower: "+
			"hosts need its port %d/tcp, and it needs 2 GiB to spare in /var/tmp", spec.NodeName(), remote.PeerCachePort)
	}), order
}
