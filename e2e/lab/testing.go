package lab

import (
	"context"
	"os"
	"strings"
	"testing"
)

// Start boots count hosts for a test. When the test ends they are removed, after their
// journals have been printed if it failed. With KKBUNDLE_LAB_KEEP=1, a failed test's hosts stay up.
func Start(t testing.TB, count int) *Lab {
	t.Helper()
	keep := os.Getenv("KKBUNDLE_LAB_KEEP") == "1"
	// The test's own context ends before its clean-up, which still runs commands.
	l, err := Up(context.WithoutCancel(t.Context()), count, Options{Log: t.Output(), Keep: keep})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			for _, h := range l.runningHosts() {
				l.logf("===== journals of %s\n%s", h.Name, h.Journals())
			}
			if keep {
				l.logf("the hosts stay up: see `go run ./e2e/lab/cmd/lab help`")
				l.release()
				return
			}
		}
		if err := l.Down(); err != nil {
			t.Error(err)
		}
	})
	return l
}

// Must ends the test unless the command succeeded. It returns the standard output, trimmed.
func (r Result) Must(t testing.TB) string {
	t.Helper()
	if err := r.Err(); err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(r.Stdout)
}

// Want ends the test unless the command exited with code, and marks it failed for each
// of texts that is in neither output.
func (r Result) Want(t testing.TB, code int, texts ...string) {
	t.Helper()
	if r.Code != code {
		t.Fatalf("%s: exit code %d (%v), want %d\n%s", r.command, r.Code, r.err, code, r.Output())
	}
	for _, text := range texts {
		if !strings.Contains(r.Output(), text) {
			t.Errorf("%s: the output lacks %q:\n%s", r.command, text, r.Output())
		}
	}
}
