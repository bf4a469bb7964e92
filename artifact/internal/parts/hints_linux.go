package parts

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate is only a hint. A full or failing disk is reported by a write, or by a sync.
func allocate(f *os.File, size int64) { _ = unix.Fallocate(int(f.Fd()), 0, 0, size) }
