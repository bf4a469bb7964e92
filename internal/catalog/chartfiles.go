package catalog

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
)

// MaxChartSize bounds a chart, packed and unpacked. Helm itself cannot store a release much over 1 MiB compressed.
const MaxChartSize = 32 << 20

// ChartFiles returns a chart archive's files by their paths.
func ChartFiles(archive io.Reader) (map[string][]byte, error) {
	inflated, err := gzip.NewReader(archive)
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("it is not a gzip-compressed archive")
	} else if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	room := int64(MaxChartSize)
	for r := tar.NewReader(inflated); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, archive) // A bundle's entry is checked at its end.
			return files, err
		} else if err != nil {
			return nil, err
		}
		if room -= 512 + header.Size; room < 0 || header.Size > MaxChartSize {
			return nil, fmt.Errorf("it unpacks to more than %d MiB", MaxChartSize>>20)
		}
		if header.Typeflag == tar.TypeReg {
			if files[path.Clean(header.Name)], err = io.ReadAll(r); err != nil {
				return nil, err
			}
		}
	}
}
