// Package screentest compares what is shown with golden files.
package screentest

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/screen"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// Small is the smallest usual terminal.
var Small = screen.Screen{Width: 80, Height: 24}

// Golden checks that text fits the screen's width and equals testdata/name.golden.
func Golden(t *testing.T, name string, s screen.Screen, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if s.Width > 0 && screen.Width(line) > s.Width {
			t.Errorf("wider than %d columns: %s", s.Width, line)
		}
	}
	path := filepath.Join("testdata", name+".golden")
	if *update {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || string(want) != text {
		t.Errorf("%s differs (%v); -update rewrites it\ngot:\n%s\nwant:\n%s", path, err, text, want)
	}
}
