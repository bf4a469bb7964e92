package imagearchive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	tarBlock = 512
	// maxFiles is far above the four that docker save writes for a layer.
	maxFiles = 50_000
	maxName  = 1024
	maxLinks = 8
)

// tree is the files of an archive, by their clean paths.
type tree struct {
	files map[string]*file
	links map[string]string
	// root is the one directory that holds all else, as after tar -c DIRECTORY, or "".
	root string
}

func clean(name string) string { return path.Clean("/" + name)[1:] }

// find returns nil for a file that is not there.
func (t *tree) find(name string) *file {
	name = clean(path.Join(t.root, name))
	for range maxLinks {
		if target, ok := t.links[name]; ok {
			name = target
		}
	}
	return t.files[name]
}

func (t *tree) checkSize() error {
	if len(t.files)+len(t.links) > maxFiles {
		return notAnArchive(fmt.Sprintf("it is over the limit of %d files; %s", maxFiles, t.describe()))
	}
	return nil
}

func (t *tree) findRoot() {
	tops := map[string]bool{}
	for name := range t.files {
		// The tar of macOS puts a file named ._NAME beside each one.
		if top, _, _ := strings.Cut(name, "/"); !strings.HasPrefix(top, "._") {
			tops[top] = true
			t.root = top
		}
	}
	if len(tops) != 1 || t.files[t.root] != nil {
		t.root = ""
	}
}

// describe says what a tree without images is.
func (t *tree) describe() string {
	names := slices.Collect(maps.Keys(t.files))
	has := func(patterns ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			return slices.ContainsFunc(patterns, func(pattern string) bool {
				matches, _ := path.Match(pattern, name)
				return matches
			})
		})
	}
	switch {
	case has("Chart.yaml", "*/Chart.yaml"):
		return "it is a Helm chart, which belongs under charts"
	case has("kkbundle.json"):
		return "it is a bundle, which is for --reuse"
	case has(".dockerenv", "etc/*", "bin/*", "usr/bin/*"):
		return "it is a container's file system, as docker export writes it, with no image config"
	case t.find(layoutIndex) != nil, t.find(dockerIndex) != nil:
		return "it lists no image"
	case t.find("repositories") != nil:
		return "it has no manifest.json, like what Docker saved before 1.10"
	case has("*/layer.tar", "blobs/sha256/*"):
		return "it has layers, but neither manifest.json nor index.json: it may be incomplete"
	case has("*.tar", "*.tar.*", "*.tgz", "*/*.tar", "*/*.tar.*", "*/*.tgz"):
		return "it holds other archives, each of which needs an entry of its own"
	}
	return "it has neither manifest.json nor index.json (docker export writes none)"
}

// open fills in a.files.
func (a *archive) open() error {
	a.files = tree{files: map[string]*file{}, links: map[string]string{}}
	info, err := os.Stat(a.Path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return a.scanDirectory()
	case !info.Mode().IsRegular():
		return &fs.PathError{Op: "open", Path: a.Path, Err: errors.New("not an ordinary file")}
	case info.Size() == 0:
		return errors.New("it is empty")
	}
	f, err := os.Open(a.Path)
	if err != nil {
		return err
	}
	a.opened = append(a.opened, f)
	whole := io.NewSectionReader(f, 0, info.Size())
	first := start(bufio.NewReader(io.NewSectionReader(f, 0, tarBlock)))
	compression := compressionOf(a.ctx, first)
	if compression == nil {
		return a.scanTar(whole, first, whole)
	}
	plain, err := compression.OpenReader(bufio.NewReaderSize(watched{a, whole}, bufferSize))
	if err != nil {
		return err
	}
	defer plain.Close()
	r := bufio.NewReaderSize(plain, bufferSize)
	first, err = r.Peek(tarBlock)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	err = a.scanTar(r, bytes.Clone(first), nil)
	a.Progress = io.Discard // From here on, only the spool is read.
	return err
}

func (a *archive) scanDirectory() error {
	return fs.WalkDir(os.DirFS(a.Path), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		full := filepath.Join(a.Path, filepath.FromSlash(name))
		if info, err := os.Stat(full); err == nil && info.Mode().IsRegular() {
			a.files.files[name] = &file{size: info.Size(), open: func() (io.ReadCloser, error) { return os.Open(full) }}
		}
		return a.files.checkSize()
	})
}

// endWatcher tells a tar's end marker from the end of its file, which archive/tar takes for one.
type endWatcher struct {
	io.Reader
	starved bool
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.starved = n == 0 && errors.Is(err, io.EOF)
	return n, err
}

// scanTar makes the one pass over a tar that starts with first. If r is inPlace, the content is skipped, and otherwise spooled.
func (a *archive) scanTar(r io.Reader, first []byte, inPlace *io.SectionReader) error {
	end := &endWatcher{Reader: r}
	members := tar.NewReader(end)
	if inPlace != nil {
		members = tar.NewReader(struct {
			io.Reader
			io.Seeker
		}{end, inPlace})
	}
	for last := ""; ; {
		header, err := members.Next()
		isEnd := errors.Is(err, io.EOF)
		switch {
		case err != nil && last == "" && !isTar(first):
			return notATar(first)
		case isEnd && !end.starved:
			a.files.findRoot()
			return checkPadding(r)
		case isEnd:
			err = io.ErrUnexpectedEOF
		case err == nil:
			last = header.Name
			err = a.addMember(header, members, inPlace)
		}
		if err != nil {
			return fmt.Errorf("%w, in or after %.200q", err, last)
		}
	}
}

func notATar(first []byte) error {
	switch {
	case bytes.HasPrefix(first, []byte("\xff\xfe")):
		return &Error{"damaged archive", "it has been turned into UTF-16 text, as > does in PowerShell", "save it again with docker save -o FILE"}
	case bytes.HasPrefix(first, []byte("version https://git-lfs")):
		return &Error{"not an image archive", "it is a Git LFS pointer", "run git lfs pull"}
	}
	return notAnArchive("it is not a tar file, either plain or compressed with gzip, zstd, xz or bzip2")
}

// checkPadding reads what follows a tar's end, and so makes a decompressor check its checksum.
func checkPadding(r io.Reader) error {
	buffer := make([]byte, bufferSize)
	for {
		n, err := r.Read(buffer)
		switch {
		case len(bytes.TrimLeft(buffer[:n], "\x00")) > 0:
			return &Error{"damaged archive", "more follows the end of its tar, as when archives are joined with cat or >>", "save all images with one command, or each to its own file"}
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func (a *archive) addMember(header *tar.Header, content io.Reader, inPlace *io.SectionReader) (err error) {
	name := clean(header.Name)
	isSparse := header.Typeflag == tar.TypeGNUSparse || header.PAXRecords["GNU.sparse.major"]+header.PAXRecords["GNU.sparse.size"] != ""
	switch {
	case len(name)+len(header.Linkname) > maxName: // No image is made of such a file.
	case header.Typeflag == tar.TypeSymlink:
		a.files.links[name] = clean(path.Join(path.Dir(name), header.Linkname))
	case header.Typeflag == tar.TypeLink:
		a.files.links[name] = clean(header.Linkname)
	case header.Typeflag != tar.TypeReg && !isSparse:
	case inPlace != nil && !isSparse:
		offset, _ := inPlace.Seek(0, io.SeekCurrent)
		a.files.files[name] = section(inPlace, offset, header.Size)
	default:
		// A layer is compressed at once, so that the archive never lies on disk at its full size.
		if r := bufio.NewReader(content); isTar(start(r)) {
			a.files.files[name], err = a.spool.copyGzipped(r)
		} else {
			a.files.files[name], err = a.spool.copy(r)
		}
	}
	if err != nil {
		return err
	}
	return a.files.checkSize()
}
