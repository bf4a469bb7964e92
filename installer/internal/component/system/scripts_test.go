//go:build unix

package system

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

func TestMaterialsArriveUnderTheirBaseNames(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	var first, second bytes.Buffer
	m := materials{local: []string{from + "/deep/tools/", from + "/linked"}}
	err := errors.Join(os.MkdirAll(from+"/deep/tools/sub", 0o755), os.WriteFile(from+"/deep/tools/sub/run.sh", []byte("true"), 0o700),
		os.Symlink("deep/tools/sub/run.sh", from+"/linked"), m.pack(&first),
		os.Chtimes(from+"/linked", time.Unix(1, 0), time.Unix(1, 0)), m.pack(&second))
	if err != nil || !bytes.Equal(first.Bytes(), second.Bytes()) {
		t.Fatalf("a file's date would run the script again: %v", err)
	}
	if err := unpackMaterials(t.Context(), to, &first); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"/tools/sub/run.sh", "/linked"} {
		if info, err := os.Lstat(to + name); err != nil || info.Mode() != 0o700 || info.Size() != 4 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	catalogtest.Contains(t, fmt.Sprint(materials{local: []string{from + "/absent"}}.pack(io.Discard)), from+"/absent")
	catalogtest.Contains(t, fmt.Sprint(unpackMaterials(t.Context(), to+"/tools", bytes.NewReader(bundletest.Tar(t, bundletest.TarFile{Name: "../outside"})))), "escapes")
}
