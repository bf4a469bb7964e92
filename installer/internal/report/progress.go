package report

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/engine"
)

// Progress shows what each host is doing.
type Progress struct {
	mu    sync.Mutex
	w     io.Writer
	start time.Time
}

// NewProgress starts showing the progress of these hosts.
func NewProgress(w io.Writer, _ []string) *Progress { return &Progress{w: w, start: time.Now()} }

// Notify shows an event.
func (p *Progress) Notify(e engine.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.Phase == engine.Working || e.Phase == engine.Blocked {
		fmt.Fprintf(p.w, "%5.1fs %s: %s: %s\n", time.Since(p.start).Seconds(), e.Host, e.Step, e.Detail)
	}
}

// Close ends the display.
func (p *Progress) Close() {}

// Failures shows each failure with its cause, the log lines that matter and the fix.
func Failures(w io.Writer, failures engine.Failures) {
	for _, f := range failures {
		fmt.Fprintf(w, "%s failed in step %s: %v\n", f.Host, f.Step, f.Cause)
		if e, ok := errors.AsType[*engine.Explained](f.Cause); ok {
			fmt.Fprintf(w, "  %s\n  fix: %s\n", strings.Join(e.Log[max(0, len(e.Log)-15):], "\n  "), e.Fix)
		}
	}
}
