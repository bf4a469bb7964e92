package fetch

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

func tryLock(f *os.File, exclusive bool) (bool, error) {
	flags := uint32(windows.LOCKFILE_FAIL_IMMEDIATELY)
	if exclusive {
		flags |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

// FreeSpace returns a name for the volume that holds dir, and the bytes that this user can still write there.
func FreeSpace(dir string) (volume string, free int64, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return "", 0, err
	}
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return "", 0, err
	}
	var available uint64
	err = windows.GetDiskFreeSpaceEx(name, &available, nil, nil)
	return filepath.VolumeName(dir), int64(available), err
}
