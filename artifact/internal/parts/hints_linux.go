package parts

import (
	"os"

	"golang.org/x/sys/unix"
)

// Both are only hints. A full or failing disk is reported by a write, or by the Sync at the end.

func allocate(f *os.File, size int64) { _ = unix.Fallocate(int(f.Fd()), 0, 0, size) }

func startWriteback(f *os.File) {
	_ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}
