//go:build !linux

package parts

import "os"

func allocate(*os.File, int64) {}
