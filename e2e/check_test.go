//go:build e2e

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

func lacks(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s holds %q:\n%s", what, part, text)
		}
	}
}

// write writes a file into the operator's folder.
func write(t *testing.T, name, content string) {
	t.Helper()
	check(t, os.WriteFile(lab.Path(name), []byte(content), 0o600))
}

// read reads a file in the operator's folder.
func read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(lab.Path(name))
	check(t, err)
	return string(content)
}

// files lists the disks of hosts, for changed. With several hosts, a path starts with its host's name.
func files(t *testing.T, hosts ...*lab.Host) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, h := range hosts {
		listing, err := h.Files()
		check(t, err)
		for path, description := range listing {
			if len(hosts) > 1 {
				path = h.Name + ":" + path
			}
			all[path] = description
		}
	}
	return all
}

// changed returns the paths that were added, removed or altered between two listings.
func changed(before, after map[string]string) []string {
	var paths []string
	for path := range before {
		if _, ok := after[path]; !ok {
			paths = append(paths, path)
		}
	}
	for path, description := range after {
		if before[path] != description {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}
