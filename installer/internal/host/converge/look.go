package converge

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/remote"
)

// question names the things to look at on a host.
type question struct {
	Dirs, Archives, Yielding, Files, Units []string
	// Unread are those of Files whose content does not matter.
	Unread []string
}

// sight is the answer to a question.
type sight struct {
	// Dirs is true for a directory that exists and is claimed.
	Dirs map[string]bool
	// Archives has the hash of each archive whose files are all as they were unpacked.
	Archives map[string]string
	Files    map[string]seenFile
	Units    map[string]seenUnit
}

type seenFile struct {
	Exists, Ours bool
	IsDir        bool
	Link         string
	Mode         fs.FileMode
	SHA256       string
	// Inherited and StandsFor are from its record.
	Inherited bool
	StandsFor string
}

func (s seenFile) isOthers() bool { return !s.Ours || s.Inherited }

func (s seenFile) is(f File) bool {
	if f.Link != "" {
		return s.Link == f.Link
	}
	// The mode of someone else's configuration is no reason to replace it.
	isOthersConfig := s.isOthers() && f.mode()&0o111 == 0 && !f.Placed
	modeFits := s.Mode == f.mode() || f.Shared || isOthersConfig
	return s.SHA256 == f.sha256() && modeFits
}

type seenUnit struct {
	systemd.Status
	Stale bool
}

func (k keeper) look(ctx context.Context, q question, _ io.Reader) (sight, error) {
	s := sight{map[string]bool{}, map[string]string{}, map[string]seenFile{}, map[string]seenUnit{}}
	st, err := k.store.Load()
	if err != nil {
		return s, err
	}
	for _, dir := range q.Dirs {
		_, err := os.Stat(dir)
		s.Dirs[dir] = err == nil && st.Dirs[dir].Tree
	}
	for _, key := range q.Archives {
		if intact(st.Archives[key], slices.Contains(q.Yielding, key)) {
			s.Archives[key] = st.Archives[key].SHA256
		}
	}
	for _, path := range q.Files {
		file, err := lookAtFile(path, !slices.Contains(q.Unread, path))
		if err != nil {
			return s, err
		}
		record, ours := st.Files[path]
		file.Ours = ours
		file.Inherited = record.Inherited
		file.StandsFor = record.StandsFor
		s.Files[path] = file
	}
	units, err := systemd.Show(ctx, remote.Exec, q.Units...)
	for name, status := range units {
		s.Units[name] = seenUnit{status, st.Units[name].Stale}
	}
	return s, err
}

func intact(a state.Archive, yielding bool) bool {
	for path, sum := range a.Files {
		if yielding && exists(path) {
			continue
		}
		if file, err := lookAtFile(path, true); err != nil || file.SHA256 != sum || file.Mode != binaryMode {
			return false
		}
	}
	return true
}

func lookAtFile(path string, read bool) (seenFile, error) {
	var seen seenFile
	seen.Link, _ = os.Readlink(path)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		seen.Exists = seen.Link != ""
		return seen, nil
	} else if err != nil {
		return seen, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return seen, err
	}
	seen.Exists = true
	seen.IsDir = info.IsDir()
	seen.Mode = info.Mode().Perm()
	if read && info.Mode().IsRegular() {
		hash := sha256.New()
		_, err = io.Copy(hash, f)
		seen.SHA256 = hex.EncodeToString(hash.Sum(nil))
	}
	return seen, err
}

// maxRead bounds what Read returns of a file: it is meant for configuration.
const maxRead = 16 << 20

func readFiles(_ context.Context, paths []string, _ io.Reader) (map[string][]byte, error) {
	return ReadHere(paths...)
}

// ReadHere is Read on the host itself.
func ReadHere(paths ...string) (map[string][]byte, error) {
	contents := map[string][]byte{}
	for _, path := range paths {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil && info.Size() > maxRead {
			return nil, errors.New(path + " is larger than 16 MiB")
		}
		if contents[path], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return contents, nil
}

// Read returns the content of those of the files that exist on a host.
func Read(ctx context.Context, conn *remote.Conn, paths ...string) (map[string][]byte, error) {
	return readProc.Call(ctx, conn, paths)
}

// Lacking returns those of the paths at which a host has nothing, or an empty file.
func Lacking(ctx context.Context, conn *remote.Conn, paths ...string) ([]string, error) {
	seen, err := lookProc.Call(ctx, conn, question{Files: paths})
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return seen.Files[path].Exists && seen.Files[path].SHA256 != Hash(nil)
	}), err
}
