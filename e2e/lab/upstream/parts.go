package upstream

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// PartsVariable names the environment variable that holds the directory of Parts.
const PartsVariable = "KKBUNDLE_LAB_PARTS"

// Parts is a directory of what the lab cannot make, and someone has built or downloaded by hand.
// The lab offers its images and downloads to every build.
//
//	images/*.tar    one image each, as `docker save` writes it, tagged with its upstream name
//	www/HOST/PATH   the download at https://HOST/PATH
//	bin/NAME        a binary that a scenario runs
type Parts string

// GivenParts returns the directory that PartsVariable names, or "".
func GivenParts() Parts { return Parts(os.Getenv(PartsVariable)) }

// File returns the path of a download, by its URL, or of a file such as bin/kk.
func (p Parts) File(part string) string {
	if rest, isURL := strings.CutPrefix(part, "https://"); isURL {
		return filepath.Join(string(p), "www", rest)
	}
	return filepath.Join(string(p), part)
}

// Missing returns those of parts that are not there. Each is an image's full name, or as for File.
func (p Parts) Missing(parts ...string) ([]string, error) {
	images, err := p.images()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(parts), func(part string) bool {
		return images[part] != "" || exists(p.File(part))
	}), nil
}

// images returns the tarball of each image, by the image's full name.
func (p Parts) images() (map[string]string, error) {
	files, err := filepath.Glob(p.File("images/*.tar"))
	if err != nil {
		return nil, err
	}
	images := map[string]string{}
	for _, file := range files {
		reference, err := imageName(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if other := images[reference]; other != "" {
			return nil, fmt.Errorf("%s and %s both hold %s", other, file, reference)
		}
		images[reference] = file
	}
	return images, nil
}

func imageName(file string) (string, error) {
	index, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(file) })
	if err != nil {
		return "", err
	}
	if len(index) != 1 || len(index[0].RepoTags) != 1 {
		return "", errors.New("it must hold one image with one tag")
	}
	tag, err := name.NewTag(index[0].RepoTags[0])
	if err != nil {
		return "", err
	}
	return strings.TrimPrefix(tag.Name(), "index."), nil // The library calls docker.io index.docker.io.
}

// fingerprint changes whenever a file at or below one of the paths does. A path that is absent counts as empty.
func fingerprint(paths ...string) string {
	hash := sha256.New()
	for _, root := range paths {
		_ = fs.WalkDir(os.DirFS(filepath.Dir(root)), filepath.Base(root), func(path string, _ fs.DirEntry, _ error) error {
			path = filepath.Join(filepath.Dir(root), path)
			if info, err := os.Stat(path); err == nil && !info.IsDir() {
				fmt.Fprintln(hash, path, info.Size(), info.ModTime().UnixNano())
			}
			return nil
		})
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

// partsImages publishes the images of GivenParts that are new or have changed.
func (c *Cache) partsImages(ctx context.Context) error {
	parts := GivenParts()
	if parts == "" {
		return nil
	}
	images, err := parts.images()
	if err != nil {
		return err
	}
	for reference, file := range images {
		prefix := "given-" + strings.ReplaceAll(reference, "/", "-") + "@"
		err := c.once(ctx, prefix+fingerprint(file), func(ctx context.Context) error {
			// The tag is about to move, so that no earlier tarball counts as published.
			earlier, _ := filepath.Glob(c.Path("parts", prefix+"????????????"))
			for _, done := range earlier {
				if err := os.Remove(done); err != nil {
					return err
				}
			}
			built, err := tarball.ImageFromPath(file, nil)
			if err != nil {
				return err
			}
			return c.push(ctx, map[string]v1.Image{reference: built})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
