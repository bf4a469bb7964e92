// Package fault classifies errors, so that the command line can choose an exit
// code without knowing the package an error came from.
package fault

import (
	"errors"
	"fmt"
)

// Kind is a class of failure. Its value is the process's exit code.
type Kind int

const (
	// Failed is an operation that was tried and did not succeed.
	Failed Kind = 1
	// Invalid is bad usage, an invalid file, or a question that was declined or could not be asked.
	Invalid Kind = 2
	// Damaged is a bundle that is not whole, or whose signature is bad.
	Damaged Kind = 3
	// Unmet is a check that failed before anything was changed.
	Unmet Kind = 4
)

type classified struct {
	error
	kind Kind
}

func (c classified) Unwrap() error { return c.error }

// Wrap marks err as being of this kind. It returns nil for nil.
func (k Kind) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return classified{err, k}
}

// Errorf is fmt.Errorf, marked as being of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return k.Wrap(fmt.Errorf(format, args...))
}

// KindOf returns the outermost kind that err is marked with, or Failed.
func KindOf(err error) Kind {
	if c, ok := errors.AsType[classified](err); ok {
		return c.kind
	}
	return Failed
}
