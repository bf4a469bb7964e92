package converge

import (
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
)

// placedKey precedes a path in the key under which a Placed file is recorded, as an archive of one file.
const placedKey = "placed:"

// PlacedHash returns the SHA-256 of the Placed file that was last written at a path, or "".
func PlacedHash(st *state.State, path string) string { return st.Archives[placedKey+path].SHA256 }

// PlacedPaths returns where Placed files have been written, sorted.
func PlacedPaths(st *state.State) (paths []string) {
	for key := range st.Archives {
		if path, ok := strings.CutPrefix(key, placedKey); ok {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

func (k keeper) recordPlaced(path, sha256 string) error {
	return k.store.Update(func(st *state.State) error {
		st.Archives[placedKey+path] = state.Archive{SHA256: sha256, Files: map[string]string{path: sha256}}
		return nil
	})
}
