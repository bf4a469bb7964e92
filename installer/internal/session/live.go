package session

import (
	"context"
	"slices"
	"sync"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/operation/reconfigure"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
)

// heedCluster compares a cluster that runs with its state and with the file's hosts. What runs decides the version.
func (s *Session) heedCluster(ctx context.Context) {
	c := s.Cluster
	if c.Up() {
		var nodes []kube.Node
		server, err := c.API().Version(ctx)
		if err == nil {
			nodes, err = c.API().Nodes(ctx)
		}
		if err != nil {
			s.refuse(preflight.CheckDecisions, err, "")
			return
		}
		if !c.Upgrading() {
			s.heedVersion(server, nodes)
		}
	}
	found := make([][]reconfigure.Refusal, len(c.Hosts))
	errs := make([]error, len(c.Hosts))
	var wg sync.WaitGroup
	for i, h := range c.Hosts {
		if own := h.Facts.State.Cluster; own != nil && own.ID == c.State.ID {
			wg.Go(func() { found[i], errs[i] = reconfigure.CheckHost(ctx, h) })
		}
	}
	wg.Wait()
	for i, err := range errs {
		if err != nil {
			s.found = append(s.found, preflight.Unreachable(c.Hosts[i].Name, err))
		}
	}
	s.refuseAll(slices.Concat(found...)...)
}

func (s *Session) heedVersion(server string, nodes []kube.Node) {
	c := s.Cluster
	recorded := &c.State.Decisions.KubernetesVersion
	listed := slices.DeleteFunc(slices.Clone(nodes), func(n kube.Node) bool { return c.Host(n.Metadata.Name) == nil })
	switch live, refusal := reconfigure.LiveVersion(*recorded, server, listed); {
	case refusal != nil:
		s.refuseAll(*refusal)
	case live != *recorded:
		c.Notef("the cluster was installed with Kubernetes %s, and has been upgraded to %s since", *recorded, live)
		*recorded = live
	}
}

// keepFixed records the settings that cannot change, and refuses those that have.
func (s *Session) keepFixed() {
	c := s.Cluster
	if !slices.ContainsFunc(c.Hosts, (*cluster.Host).Joined) && len(s.unreached) == 0 && !c.State.Restoring { // A first kubeadm init that failed may be corrected.
		c.State.Fixed = nil
	}
	var refusals []reconfigure.Refusal
	c.State.Fixed, refusals = reconfigure.Fix(c, c.State.Fixed)
	s.refuseAll(refusals...)
}

func (s *Session) refuseAll(refusals ...reconfigure.Refusal) {
	for _, f := range refusals {
		s.found = append(s.found, preflight.Finding{Check: preflight.CheckDecisions, Host: f.Host, Severity: preflight.Error, Message: f.Message, Fix: f.Fix})
	}
}
