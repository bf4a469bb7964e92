package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
)

// Identify works out which cluster the connected hosts are, and what has been decided for it.
func (s *Session) Identify(ctx context.Context) error {
	s.Cluster.File = s.File
	s.Cluster.Spec = &s.File.Spec
	s.findState()
	s.keepDefaults()
	s.refuseUnderway()
	s.refuseChangedHosts()
	err := s.recognise(ctx)
	s.Recorded = s.Cluster.State
	return err
}

// findState finds the cluster's state on its hosts, or starts one. Control planes
// are believed first: many clusters are called "sample", and a worker may be another's.
func (s *Session) findState() {
	c := s.Cluster
	c.State = state.Cluster{ID: strings.ToLower(rand.Text()), Name: s.File.Metadata.Name}
	witnesses := c.ControlPlanes()
	if s.Bundle == nil { // Nothing will be installed, and the control planes may be gone already.
		witnesses = append(witnesses, c.Hosts...)
	}
	slices.SortStableFunc(witnesses, func(a, b *cluster.Host) int { return cmp.Or(rank(b)-rank(a), revision(b)-revision(a)) })
	for _, h := range witnesses {
		if recorded := h.Facts.State.Cluster; recorded != nil && recorded.Name == c.State.Name {
			c.State = *recorded
			break
		}
	}
	if c.State.Settled {
		c.Traits = c.State.Decisions.Traits()
	}
}

func rank(h *cluster.Host) (n int) {
	if h.IsControlPlane() && h.Facts.State.Cluster != nil {
		n = 1
		if h.Facts.State.Cluster.Settled {
			n = 2
		}
		if h.Joined() {
			n = 3
		}
	}
	return n
}

func revision(h *cluster.Host) int {
	if recorded := h.Facts.State.Cluster; recorded != nil {
		return recorded.Revision
	}
	return 0
}
