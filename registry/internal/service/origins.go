package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"sync"
	"syscall"

	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/registry/internal/api"
)

const maxOriginsBody = 8 << 20

// origins remembers which source each image came from. A repository's name
// cannot say: quay.io/a/b and docker.io/a/b share one, as do all of a flattened namespace.
type origins struct {
	path string
	mu   sync.RWMutex
	list []api.Origin // oldest first
}

// loadOrigins returns a usable, empty set along with any error.
func loadOrigins(path string) (*origins, error) {
	data, err := os.ReadFile(path)
	var list []api.Origin
	if err == nil {
		err = errors.Join(json.Unmarshal(data, &list), checkOrigins(list))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &origins{path: path}, fmt.Errorf("%s: %w", path, err)
	}
	return &origins{path: path, list: list}, nil
}

func checkOrigins(list []api.Origin) error {
	for _, o := range list {
		if imageref.CheckRepository(o.Repository) != nil || !imageref.IsDigest(o.Digest) {
			return fmt.Errorf("the origin %.300q names no repository and digest", o.Name)
		}
	}
	return nil
}

// routes returns where to look for what a route names in the source repository name.
func (o *origins) routes(name string, route api.Route) []api.Route {
	o.mu.RLock()
	defer o.mu.RUnlock()
	var found []api.Route
	for _, origin := range slices.Backward(o.list) {
		switch {
		case origin.Name != name:
		case imageref.IsDigest(route.Reference):
			found = append(found, api.Route{Repository: origin.Repository, Kind: route.Kind, Reference: route.Reference})
		case route.Kind == api.Manifests && origin.Tag != "" && origin.Tag == route.Reference:
			// By digest, since another source's image may take the tag in that repository later.
			found = append(found, api.Route{Repository: origin.Repository, Kind: route.Kind, Reference: origin.Digest})
		}
	}
	return found
}

func (o *origins) add(added []api.Origin) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	list := slices.Clone(o.list)
	for _, origin := range added {
		list = slices.DeleteFunc(list, func(old api.Origin) bool { return old == origin })
		for i, old := range list {
			// Pods may still name the tag's earlier image by its digest.
			if old.Name == origin.Name && old.Tag == origin.Tag {
				list[i].Tag = ""
			}
		}
		list = append(list, origin)
	}
	data, err := json.Marshal(list)
	if err == nil {
		err = atomicfile.Write(o.path, data, 0o600)
	}
	if err == nil {
		o.list = list
	}
	return err
}

func (s *registry) serveOrigins(w http.ResponseWriter, r *http.Request) {
	if api.IsRead(r) {
		s.origins.mu.RLock()
		list := append([]api.Origin{}, s.origins.list...)
		s.origins.mu.RUnlock()
		api.JSON(w, http.StatusOK, list)
		return
	}
	var added []api.Origin
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxOriginsBody)).Decode(&added)
	if err = errors.Join(err, checkOrigins(added)); err != nil {
		api.Error(w, http.StatusBadRequest, "UNSUPPORTED", err.Error())
		return
	}
	switch err := s.origins.add(added); {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, syscall.ENOSPC):
		s.refuseFull(w)
	default:
		s.log.Printf("recording origins: %v", err)
		api.Error(w, http.StatusInternalServerError, "UNKNOWN", err.Error())
	}
}
