package service

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/registry/internal/api"
)

// store looks into distribution's layout on disk, below the folder that it names.
type store string

func (s store) path(elem ...string) string {
	return filepath.Join(append([]string{string(s), "docker", "registry", "v2", "repositories"}, elem...)...)
}

// has reports whether a repository has the manifest or blob that a route names.
func (s store) has(route api.Route) bool {
	var link string
	digest := strings.Replace(route.Reference, ":", "/", 1)
	switch {
	case route.Kind == api.Blobs:
		link = s.path(route.Repository, "_layers", digest, "link")
	case imageref.IsTag(route.Reference):
		link = s.path(route.Repository, "_manifests", "tags", route.Reference, "current", "link")
	default:
		link = s.path(route.Repository, "_manifests", "revisions", digest, "link")
	}
	_, err := os.Stat(link)
	return err == nil
}

func (s store) dropUpload(route api.Route) error {
	return os.RemoveAll(s.path(route.Repository, "_uploads", route.Reference))
}

// dropUploads frees what a killed process left. No client can finish those
// uploads, since their state was signed with a key that died with it.
func (s store) dropUploads() error {
	return filepath.WalkDir(s.path(), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || !entry.IsDir() || !strings.HasPrefix(entry.Name(), "_"):
			return err
		case entry.Name() == "_uploads":
			if err := os.RemoveAll(path); err != nil {
				return err
			}
		}
		return fs.SkipDir
	})
}
