package main

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/opencontainers/go-digest"
)

// checkArchive checks that a tar stream holds every manifest and blob of the workload, unchanged.
func (w *workload) checkArchive(r io.Reader) error {
	lacking := w.contents()
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		want := digest.NewDigestFromEncoded(digest.SHA256, path.Base(header.Name))
		if _, ok := lacking[want]; ok {
			if err := checkDigest(header.Name, archive, want); err != nil {
				return err
			}
			delete(lacking, want)
		}
	}
	if len(lacking) > 0 {
		return fmt.Errorf("the archive lacks %d manifests or blobs", len(lacking))
	}
	return nil
}

func (w *workload) checkTar(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return w.checkArchive(f)
}

// checkBundle checks a bundle against its checksum file. The workload's first bundle is read as an
// ordinary tar.gz, and every later one must have the same bytes.
func (w *workload) checkBundle(path string) error {
	line, err := os.ReadFile(path + ".sha256")
	if err != nil {
		return err
	}
	sum, _, _ := strings.Cut(string(line), " ")
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := checkDigest(path, f, digest.NewDigestFromEncoded(digest.SHA256, sum)); err != nil || sum == w.bundleSum {
		return err
	}
	if w.bundleSum != "" {
		return fmt.Errorf("%s differs from an earlier build of the same images", path)
	}
	w.bundleSum = sum
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	inflated, err := gzip.NewReader(bufio.NewReaderSize(f, 256<<10))
	if err != nil {
		return err
	}
	return w.checkArchive(inflated)
}
