package site

import (
	"context"

	"kkbundle.dev/kkbundle/installer/internal/facts"
)

// Busy reports whether any host that the named one may be waiting for is working flat out: itself, or the
// one that runs the API server. That one in turn waits for pods, which may be on any host.
func (s *Site) Busy(ctx context.Context, name string) bool {
	waiter := s.Host(name)
	for _, h := range s.Hosts {
		if waitedFor := h == waiter || h == s.Lead || waiter == s.Lead; !waitedFor {
			continue
		}
		if busy, _ := facts.Busy.Call(ctx, h.Conn, struct{}{}); busy { // One that does not answer is not making progress.
			return true
		}
	}
	return false
}
