// Package sys holds the lab's dealings with the kernel: locks, processes and
// network namespaces. They work on Linux only, but compile everywhere.
package sys

import (
	"context"
	"os"
	"time"
)

// Lock takes an exclusive lock on a file, and calls waiting once if another process has it.
// The lock ends when the file is closed, or with the process.
func Lock(ctx context.Context, path string, waiting func()) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		locked, err := tryLock(file)
		if locked {
			return file, nil
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			file.Close()
			return nil, err
		}
		if first {
			waiting()
		}
		time.Sleep(200 * time.Millisecond)
	}
}
