package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestWithoutHosts(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "kkbundle.exe")
	if output, err := exec.Command("go", "build", "-o", binary, "kkbundle.dev/kkbundle/cmd/kkbundle").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Setenv("PATH", "") // no apt-get, so no lab

	var out strings.Builder
	if err := run(t.Context(), []string{binary}, &out); err != nil {
		t.Fatalf("%v\n%s", err, out.String())
	}
	for _, want := range []string{"shop/web:1.0 is whole", "Left out, since the lab needs"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, out.String())
		}
	}
}
