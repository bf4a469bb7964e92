package repo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"strconv"
	"strings"

	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/repo/internal/iso9660"
)

// localScheme begins the address of a file in a repository that has a path. A lock then says nothing of this machine.
const localScheme = "path://"

func localURL(repository int) string { return localScheme + strconv.Itoa(repository) }

// IsLocal reports whether the package lies in a directory or on a DVD, and is not downloaded.
func (p Package) IsLocal() bool { return strings.HasPrefix(p.URL, localScheme) }

// Media are the directories and DVDs that an entry's repositories name.
type Media struct {
	open  map[string]opener
	files []io.Closer
}

// OpenMedia reads the directories of an entry's DVDs. The result must be closed.
func OpenMedia(m *manifest.Manifest, system manifest.OperatingSystem) (*Media, error) {
	media := &Media{open: map[string]opener{}}
	for n, r := range system.Repositories {
		if r.Path == "" {
			continue
		}
		var err error
		if media.open[localURL(n)], err = media.mount(m.Resolve(r.Path)); err != nil {
			return nil, errors.Join(err, media.Close())
		}
	}
	return media, nil
}

func (m *Media) mount(path string) (opener, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	m.files = append(m.files, f)
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return func(name string) (io.ReadCloser, error) { return os.DirFS(path).Open(name) }, nil
	}
	image, err := iso9660.Open(f, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return (&ISO{image: image}).open, nil
}

// Before returns a Downloader that reads the media, and leaves all else to next.
func (m *Media) Before(next Downloader) Downloader {
	return func(ctx context.Context, address, sha256 string, size int64, sink func(io.Reader) error) error {
		u, err := url.Parse(address)
		if err != nil || !strings.HasPrefix(address, localScheme) {
			return next(ctx, address, sha256, size, sink)
		}
		open := m.open[localScheme+u.Host]
		if open == nil {
			return fmt.Errorf("%s: %w", address, fs.ErrNotExist)
		}
		r, err := open(strings.TrimPrefix(u.Path, "/"))
		if err != nil {
			return err
		}
		defer r.Close()
		return sink(r)
	}
}

// Close closes the DVDs' files.
func (m *Media) Close() (err error) {
	for _, f := range m.files {
		err = errors.Join(err, f.Close())
	}
	return err
}
