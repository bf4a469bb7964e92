package client

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	firstPause = 200 * time.Millisecond
	maxPause   = time.Minute
	// stallLimit is long because a registry may hash or move a large blob before it answers.
	stallLimit = 5 * time.Minute
)

var errStalled = fmt.Errorf("nothing moved for %v", stallLimit)

// Retry runs an operation up to the given number of times, for as long as it
// fails in a way that may pass. The pause doubles each time, unless the registry
// asks for a longer one. A long operation calls alive whenever it makes progress.
func (c *Client) Retry(ctx context.Context, attempts int, operation func(ctx context.Context, alive func()) error) error {
	for pause := firstPause; ; pause *= 2 {
		err := c.attempt(ctx, operation)
		if attempts--; err == nil || attempts == 0 || !IsPassing(err) {
			return err
		}
		wait := pause
		if refusal, ok := errors.AsType[*StatusError](err); ok {
			wait = max(wait, refusal.RetryAfter)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(min(wait, maxPause)):
		}
	}
}

func (c *Client) attempt(ctx context.Context, operation func(context.Context, func()) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stallLimit, func() { cancel(errStalled) })
	defer watchdog.Stop()
	err := operation(ctx, func() { watchdog.Reset(stallLimit) })
	if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return &NetworkError{Host: c.Host(), Err: errStalled}
	}
	return err
}
