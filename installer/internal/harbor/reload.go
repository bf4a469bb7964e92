package harbor

import (
	"context"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/site"
)

// Reload returns the work that makes an installed Harbor use a certificate that an earlier step renews. It needs no bundle.
func (r *Harbor) Reload(_ context.Context, h *site.Host) (engine.Work, error) {
	if !h.Facts.State.Owns(Dir) {
		r.Notef("%s: kkbundle did not install this Harbor, which gets the new certificate when you run its prepare and restart it", h.Name)
		return nil, nil
	}
	return engine.Later("run "+Dir+"/prepare with the new certificate, restart "+Unit+" and wait for it", func(ctx context.Context) (engine.Work, error) {
		return r.service(ctx, h)
	}), nil
}
