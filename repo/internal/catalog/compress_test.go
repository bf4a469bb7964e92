package catalog_test

import (
	"bytes"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
	"kkbundle.dev/kkbundle/repo/internal/repotest"
)

func TestDecompress(t *testing.T) {
	dir, text := t.TempDir(), strings.Repeat("Package: a\n\n", 1000)
	repotest.Write(t, filepath.Join(dir, "index"), text)
	for extension, args := range map[string][]string{".gz": {"gzip"}, ".xz": {"xz"}, ".bz2": {"bzip2"}, ".zst": {"zstd", "-19"}} {
		t.Run(extension, func(t *testing.T) {
			read := func(packed []byte) ([]byte, error) {
				r, err := catalog.Decompress("index"+extension, bytes.NewReader(packed))
				if err != nil {
					return nil, err
				}
				defer r.Close()
				return io.ReadAll(r)
			}
			packed := repotest.Run(t, dir, append(args, "-c", "index")...)
			if got, err := read(packed); err != nil || string(got) != text {
				t.Errorf("got %d bytes, %v", len(got), err)
			}
			for _, bad := range [][]byte{packed[:len(packed)/2], []byte("<html>Not found</html>")} {
				if _, err := read(bad); err == nil {
					t.Errorf("%.20q was accepted", bad)
				}
			}
		})
	}
}
