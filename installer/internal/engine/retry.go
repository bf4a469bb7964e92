package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"kkbundle.dev/kkbundle/internal/host"
)

type lasting struct{ error }

func (l lasting) Unwrap() error { return l.error }

// Lasting marks an error that waiting will not cure, so that Until returns it at once.
func Lasting(err error) error {
	if err == nil {
		return nil
	}
	return lasting{err}
}

// Until calls try until it returns nil, and at the limit returns its last error. A lost connection ends it at once.
// The pause between tries grows from a tenth of a second to longest.
func Until(ctx context.Context, limit, longest time.Duration, try func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, longest) {
		err := try()
		if _, final := errors.AsType[lasting](err); final || err == nil || errors.Is(err, host.ErrDisconnected) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
