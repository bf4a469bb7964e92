//go:build !linux

package netsetup

import "errors"

func deleteTable(string) error { return errors.ErrUnsupported }
