//go:build !linux

package osconfig

import "errors"

func sethostname(string) error { return errors.ErrUnsupported }
