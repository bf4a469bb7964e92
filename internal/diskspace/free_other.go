//go:build !linux && !darwin && !windows

package diskspace

// Free reports that the free space is not known on this system.
func Free(string) (int64, bool) { return 0, false }
