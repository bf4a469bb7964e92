//go:build !linux

package facts

func diskOf(string) (Disk, bool) { return Disk{}, false }
