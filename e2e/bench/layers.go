package main

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
)

const (
	// stockSize is more than the largest ordinary layer, so that none holds a file twice.
	stockSize   = 100 * megabyte
	maxFileSize = 30 * megabyte
)

// stock is real files, each compressed once as a tar entry in a gzip member of its own. Any run of
// members is a valid layer, so gigabytes of layers cost only their copying.
type stock struct {
	file    *os.File
	members []*io.SectionReader
	size    int64
	next    int
	packer  *gzip.Writer
}

// newStock packs the machine's programs and libraries into a file at path.
func newStock(ctx context.Context, path string) (*stock, error) {
	goroot, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("go env: %w", err)
	}
	s := &stock{}
	if s.file, err = os.Create(path); err != nil {
		return nil, err
	}
	s.packer, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for an unknown level
	for _, root := range []string{strings.TrimSpace(string(goroot)), "/usr/bin", "/usr/lib"} {
		err = errors.Join(err, filepath.WalkDir(root+"/", func(path string, entry fs.DirEntry, err error) error {
			if s.size >= stockSize {
				return fs.SkipAll
			}
			if err == nil && entry.Type().IsRegular() {
				return errors.Join(s.add(path), ctx.Err())
			}
			return nil
		}))
	}
	if err == nil && s.size == 0 {
		err = errors.New("found no files to make layers of")
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

func (s *stock) add(path string) error {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() > maxFileSize {
		return err
	}
	out := bufio.NewWriter(s.file)
	if err := errors.Join(s.pack(out, strings.TrimPrefix(path, "/"), info.Size(), f, (*tar.Writer).Flush), out.Flush()); err != nil {
		return err
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	s.members, s.size = append(s.members, io.NewSectionReader(s.file, s.size, end-s.size)), end
	return err
}

// pack writes one file as a gzip member. end is Flush, or Close for a layer's last file.
func (s *stock) pack(w io.Writer, name string, size int64, content io.Reader, end func(*tar.Writer) error) error {
	s.packer.Reset(w)
	archive := tar.NewWriter(s.packer)
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644}); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return errors.Join(err, end(archive), s.packer.Close())
}

// writeLayer writes a .tar.gz of about size bytes. Its last file holds the label, which makes it unlike any other.
func (s *stock) writeLayer(w io.Writer, label string, size int64) error {
	const slack = 1000
	buffer := make([]byte, 64<<10)
	for passed := 0; size > slack && passed < len(s.members); s.next = (s.next + 1) % len(s.members) {
		member := s.members[s.next]
		if passed++; member.Size() > size {
			continue
		}
		if _, err := io.CopyBuffer(w, io.NewSectionReader(member, 0, member.Size()), buffer); err != nil {
			return err
		}
		size, passed = size-member.Size(), 0
	}
	return s.pack(w, "etc/layer", int64(len(label)), strings.NewReader(label), (*tar.Writer).Close)
}
