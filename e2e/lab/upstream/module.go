package upstream

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
)

// A module is a Go module that is built as upstream builds it: with its own go.mod, replacements included.
type module struct {
	path, version string
	// binaries maps each output file to its main package.
	binaries map[string]string
	ldflags  string
	// cgo is for a module with C code, which is linked statically.
	cgo bool
	// edits are flags for `go mod edit`.
	edits []string
}

// download returns the directory of the module's source, which is read-only.
func (m module) download(ctx context.Context, workDir string) (string, error) {
	answer, err := output(ctx, workDir, "go", "mod", "download", "-json", m.path+"@"+m.version)
	if err != nil {
		return "", err
	}
	var found struct{ Dir string }
	err = json.Unmarshal([]byte(answer), &found)
	return found.Dir, err
}

// build compiles the module's binaries into dir/bin.
func (m module) build(ctx context.Context, dir string) error {
	if err := emptyDir(dir); err != nil {
		return err
	}
	source, err := m.download(ctx, dir)
	if err != nil {
		return err
	}
	modFile := filepath.Join(dir, "go.mod")
	commands := [][]string{
		{"install", "-m", "644", "go.mod", "go.sum", dir},
		append(append([]string{"go", "mod", "edit", "-fmt"}, m.edits...), modFile),
	}
	build := []string{"go", "build", "-mod=mod", "-modfile=" + modFile, "-buildvcs=false", "-ldflags=-s -extldflags=-static " + m.ldflags}
	if m.cgo {
		build = slices.Concat([]string{"env", "CGO_ENABLED=1"}, build, []string{"-tags=netgo,osusergo"})
	}
	for file, pkg := range m.binaries {
		commands = append(commands, slices.Concat(build, []string{"-o", filepath.Join(dir, "bin", file), pkg}))
	}
	return run(ctx, source, commands...)
}

// fromModule is the recipe of a part that holds a module's binaries, in name/bin.
func (c *Cache) fromModule(name string, m module) recipe {
	return func(ctx context.Context) error {
		return c.once(ctx, name, func(ctx context.Context) error { return m.build(ctx, c.Path(name)) })
	}
}
