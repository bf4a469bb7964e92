package engine

import (
	"errors"
	"fmt"
	"strings"
)

// Failure is a step that failed on a host.
type Failure struct {
	Host, Step, Change string
	Cause              error
}

func (f *Failure) Error() string { return fmt.Sprintf("%s: %s: %v", f.Host, f.Step, f.Cause) }
func (f *Failure) Unwrap() error { return f.Cause }

// Failures is every failure of a run, in the order of the steps.
type Failures []*Failure

func (fs Failures) Error() string {
	lines := make([]string, len(fs))
	for i, f := range fs {
		lines[i] = f.Error()
	}
	return strings.Join(lines, "\n")
}

func (fs Failures) Unwrap() []error {
	errs := make([]error, len(fs))
	for i, f := range fs {
		errs[i] = f
	}
	return errs
}

// Explained is a cause with the log lines that show it and the way to fix it.
type Explained struct {
	Cause error
	// Events are what Kubernetes reported. Unlike the log's lines, all of them matter.
	Events []string
	Log    []string
	Fix    string
}

func (e *Explained) Error() string { return e.Cause.Error() }
func (e *Explained) Unwrap() error { return e.Cause }

// Explain adds log lines and a fix to err, unless it is nil or has them already.
func Explain(err error, log []string, fix string) error {
	if _, has := errors.AsType[*Explained](err); has || err == nil {
		return err
	}
	return &Explained{Cause: err, Log: log, Fix: fix}
}
