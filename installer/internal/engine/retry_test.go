package engine

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestUntilWaitsWhileThereIsProgress(t *testing.T) {
	late := errors.New("not yet")
	readyAfter := func(needed time.Duration) func(time.Duration) error {
		return func(waited time.Duration) error {
			if waited < needed {
				return late
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		try     func(waited time.Duration) error
		busyFor time.Duration
		minutes int
		fails   bool
	}{
		"an idle host gets the limit":         {try: readyAfter(time.Hour), minutes: 4, fails: true},
		"a busy host gets what it needs":      {try: readyAfter(15 * time.Minute), busyFor: time.Hour, minutes: 15},
		"a host that falls idle gets no more": {try: readyAfter(time.Hour), busyFor: 390 * time.Second, minutes: 7, fails: true},
		"load alone does not count for ever":  {try: readyAfter(time.Hour), busyFor: time.Hour, minutes: 24, fails: true},
		"a lasting error is not waited for":   {try: func(time.Duration) error { return Lasting(late) }, busyFor: time.Hour, fails: true},
		"each new stage starts the limit again": {minutes: 34, fails: true, try: func(waited time.Duration) error {
			return Stage(fmt.Errorf("%d of 11 pods", min(waited/(3*time.Minute), 10)))
		}},
		"stages that come round again do not": {minutes: 5, fails: true, try: func(waited time.Duration) error {
			return Stage(fmt.Errorf("%d of 2 pods", waited/time.Minute%2))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				ctx := WithBusy(t.Context(), func(context.Context) bool { return time.Since(start) < c.busyFor })
				err := Until(ctx, 4*time.Minute, time.Second, func() error { return c.try(time.Since(start)) })
				if minutes := int(time.Since(start).Minutes()); minutes != c.minutes || (err != nil) != c.fails {
					t.Errorf("ended after %d minutes, want %d; error %v", minutes, c.minutes, err)
				}
			})
		})
	}
}
