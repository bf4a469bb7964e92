//go:build !linux

package parts

import "os"

func startWriteback(*os.File, int64, int64) {}
