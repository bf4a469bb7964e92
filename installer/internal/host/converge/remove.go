package converge

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/remote"
)

// Removal selects what Remove takes back.
type Removal struct {
	Part state.Part
	// Precious also removes the data that would otherwise outlive the cluster.
	Precious bool
}

func (r Removal) spares(dir state.Dir) bool { return dir.Precious && !r.Precious }

// Stop stops and disables a part's units, except those that ran before kkbundle came.
func Stop(ctx context.Context, conn *remote.Conn, part state.Part) error {
	return stopProc.Do(ctx, conn, part)
}

// Remove takes a part back: its units are stopped, its files removed or
// replaced by their originals, and its directories emptied of all that was not there before.
func Remove(ctx context.Context, conn *remote.Conn, r Removal) error {
	return removeProc.Do(ctx, conn, r)
}

func (k keeper) stop(ctx context.Context, part state.Part, _ io.Reader) (nothing, error) {
	st, err := k.store.Load()
	if err != nil {
		return nothing{}, err
	}
	statuses, err := systemd.Show(ctx, remote.Exec, ofPart(st.Units, part, func(u state.Unit) state.Part { return u.Part })...)
	for name, status := range statuses {
		if !st.Units[name].WasActive && status.State != "inactive" {
			err = errors.Join(err, systemd.Control(ctx, remote.Exec, "stop", "--", name))
			_ = systemd.Control(ctx, remote.Exec, "reset-failed", "--", name) // It may have failed as it stopped.
		}
		if !st.Units[name].WasEnabled && status.Enabled {
			err = errors.Join(err, systemd.Control(ctx, remote.Exec, "disable", "--no-reload", "--", name))
		}
	}
	return nothing{}, err
}

func ofPart[T any](records map[string]T, part state.Part, partOf func(T) state.Part) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(records)), func(key string) bool { return partOf(records[key]) != part })
}

func (k keeper) remove(ctx context.Context, r Removal, _ io.Reader) (nothing, error) {
	if _, err := k.stop(ctx, r.Part, nil); err != nil {
		return nothing{}, err
	}
	st, err := k.store.Load()
	if err != nil {
		return nothing{}, err
	}
	files := ofPart(st.Files, r.Part, func(f state.File) state.Part { return f.Part })
	dirs := ofPart(st.Dirs, r.Part, func(d state.Dir) state.Part { return d.Part })
	units := ofPart(st.Units, r.Part, func(u state.Unit) state.Part { return u.Part })
	for _, dir := range dirs {
		if record := st.Dirs[dir]; record.Tree && !r.spares(record) {
			err = errors.Join(err, emptyTree(dir, sparing(st, dir)))
		}
	}
	for _, file := range files {
		err = errors.Join(err, restore(file, st.Files[file]))
	}
	if len(units) > 0 {
		err = errors.Join(err, systemd.Control(ctx, remote.Exec, "daemon-reload"))
	}
	for _, name := range units {
		if st.Units[name].WasActive {
			err = errors.Join(err, systemd.Control(ctx, remote.Exec, "try-restart", "--", name))
		}
	}
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, k.store.Update(func(st *state.State) error {
		maps.DeleteFunc(st.Files, func(_ string, f state.File) bool { return f.Part == r.Part })
		maps.DeleteFunc(st.Units, func(_ string, u state.Unit) bool { return u.Part == r.Part })
		// Directories are shared between parts, so each is tried every time, the deepest first.
		for _, dir := range slices.Backward(slices.Sorted(maps.Keys(st.Dirs))) {
			record := st.Dirs[dir]
			if record.Tree && record.Part != r.Part {
				continue
			}
			// A precious directory stays on record, so that no tree above it is ever taken for ours alone.
			isSpared := record.Tree && r.spares(record)
			switch removed := !record.Existed && os.Remove(dir) == nil; {
			case isSpared && !removed:
			case removed || record.Existed || !exists(dir):
				delete(st.Dirs, dir)
			default:
				st.Dirs[dir] = state.Dir{Part: record.Part}
			}
		}
		return nil
	})
}

// sparing returns a tree's record, in which each precious directory that the user put below it counts as foreign.
func sparing(st *state.State, dir string) state.Dir {
	record := st.Dirs[dir]
	for other, below := range st.Dirs {
		if name, inside := strings.CutPrefix(other, dir+"/"); inside && below.Precious {
			record.Foreign = append(slices.Clone(record.Foreign), name)
			for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
				if !isForeign(record, parent) {
					record.Foreign = append(record.Foreign, parent+"/")
				}
			}
		}
	}
	return record
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// release takes back one file.
func (k keeper) release(ctx context.Context, path string, _ io.Reader) (nothing, error) {
	return nothing{}, k.store.Update(func(st *state.State) error {
		record, ours := st.Files[path]
		if !ours {
			return nil
		}
		if unit, has := st.Units[filepath.Base(path)]; has && !unit.WasActive {
			if err := systemd.Control(ctx, remote.Exec, "disable", "--now", "--", filepath.Base(path)); err != nil {
				return err
			}
			delete(st.Units, filepath.Base(path))
		}
		delete(st.Files, path)
		delete(st.Archives, placedKey+path)
		return restore(path, record)
	})
}

func restore(path string, record state.File) error {
	switch {
	case record.Shared:
		return nil
	case record.Backup != "":
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return copyFile(record.Backup, path)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// emptyTree removes what appeared in a claimed directory. What is mounted below it
// is unmounted first, so that the content of a volume is never deleted.
func emptyTree(dir string, record state.Dir) error {
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var sweep func(relative string) error
	sweep = func(relative string) error {
		entries, err := os.ReadDir(filepath.Join(dir, relative))
		for _, entry := range entries {
			name := path.Join(relative, entry.Name())
			if slices.Contains(record.Foreign, name+"/") {
				err = errors.Join(err, sweep(name))
			} else if !isForeign(record, name) {
				err = errors.Join(err, removeUnmounted(filepath.Join(dir, name)))
			}
		}
		return err
	}
	return sweep("")
}

func removeUnmounted(path string) error {
	if err := unmountBelow(path); err != nil {
		return err
	}
	return os.RemoveAll(path)
}
