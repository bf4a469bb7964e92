package lab

// ServeUpstream serves upstream on the host's loopback, until stop is called. It makes the host the connected side.
func (h *Host) ServeUpstream() (stop func(), err error) {
	return h.lab.Upstream.Serve(h.lab.ctx, namespacePath(h.namespace()))
}
