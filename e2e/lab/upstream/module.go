package upstream

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// A module is a Go module that is built as upstream builds it: with its own go.mod, replacements included.
type module struct {
	path, version string
	// binaries maps each output file to its main package.
	binaries map[string]string
	ldflags  string
	// env has variables for the go command.
	env   []string
	edits []edit
}

// An edit replaces every match of a pattern in one of a module's files.
type edit struct{ file, pattern, replacement string }

func (e edit) apply(dir string) error {
	file := filepath.Join(dir, e.file)
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return writeFile(file, regexp.MustCompile(e.pattern).ReplaceAllString(string(text), e.replacement), 0o644)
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
	downloaded, err := m.download(ctx, dir)
	if err != nil {
		return err
	}
	source := filepath.Join(dir, "source")
	if err := os.CopyFS(source, os.DirFS(downloaded)); err != nil {
		return err
	}
	for _, e := range m.edits {
		if err := e.apply(source); err != nil {
			return err
		}
	}
	// Without the tags, a static binary with cgo would need the C library's plugins.
	build := slices.Concat([]string{"env", "GOFLAGS=-mod=mod"}, m.env,
		[]string{"go", "build", "-tags=netgo,osusergo", "-ldflags=-s -extldflags=-static " + m.ldflags})
	for file, pkg := range m.binaries {
		if err := run(ctx, source, slices.Concat(build, []string{"-o", filepath.Join(dir, "bin", file), pkg})); err != nil {
			return err
		}
	}
	return os.RemoveAll(source)
}

// fromModule is the recipe of a part that holds a module's binaries, in name/bin.
func (c *Cache) fromModule(name string, m module) recipe {
	return func(ctx context.Context) error {
		return c.once(ctx, name, func(ctx context.Context) error { return m.build(ctx, c.Path(name)) })
	}
}
