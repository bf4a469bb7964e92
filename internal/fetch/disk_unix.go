//go:build unix

package fetch

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func tryLock(f *os.File, exclusive bool) (bool, error) {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) {
		return false, nil
	}
	return err == nil, err
}

// FreeSpace returns a name for the volume that holds dir, and the bytes that this user can still write there.
func FreeSpace(dir string) (volume string, free int64, err error) {
	var info unix.Stat_t
	var fs unix.Statfs_t
	if err := errors.Join(unix.Stat(dir, &info), unix.Statfs(dir, &fs)); err != nil {
		return "", 0, err
	}
	return fmt.Sprint(info.Dev), int64(fs.Bavail) * int64(fs.Bsize), nil //nolint:unconvert // The types differ between systems.
}
