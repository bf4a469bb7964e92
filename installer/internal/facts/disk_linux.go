package facts

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

func diskOf(dir string) (Disk, bool) {
	for !exists(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	dir, err := filepath.EvalSymlinks(dir)
	var file unix.Stat_t
	var system unix.Statfs_t
	if err != nil || unix.Stat(dir, &file) != nil || unix.Statfs(dir, &system) != nil {
		return Disk{}, false
	}
	for above := file; dir != "/" && unix.Stat(filepath.Dir(dir), &above) == nil && above.Dev == file.Dev; {
		dir = filepath.Dir(dir)
	}
	return Disk{
		Device: file.Dev, Mount: dir, ReadOnly: system.Flags&unix.ST_RDONLY != 0,
		Total: int64(system.Blocks) * system.Frsize, Free: int64(system.Bavail) * system.Frsize,
	}, true
}
