//go:build !linux

package converge

import "errors"

func unmountBelow(string) error { return errors.ErrUnsupported }
