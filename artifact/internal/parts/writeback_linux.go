package parts

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteback is only a hint. A failure to write is reported by the Sync at the end.
func startWriteback(f *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
}
