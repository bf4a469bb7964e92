// Package upstream stands in for the Internet. It takes real binaries from Debian,
// conda-forge and Go modules, packs them in the shapes that upstream publishes,
// and serves them under their upstream URLs and image names.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab/internal/sys"
)

// The versions on offer. Containerd, Runc, CNI and Docker are those of Debian 12.
const (
	Kubernetes    = "1.34.3" // the default: any version on conda-forge can be asked for
	Containerd    = "1.6.20"
	Containerd2   = "2.2.10"
	Runc          = "1.1.5"
	CNI           = "1.1.1"
	Docker        = "20.10.24"
	Etcd          = "3.6.15"
	TwoMinorsBack = "1.32.3"
	OldEtcd       = "3.5.21"
	Crictl        = "1.34.0"
	Helm          = "3.19.0"
	coreDNS       = "1.14.7"
)

// revision names the cache's subdirectory. Raise it when a recipe changes what it makes.
const revision = "2"

// Cache is a directory of parts, each made when it is first needed and then kept.
type Cache struct {
	dir string
	log func(format string, args ...any)
}

// Open returns the cache in $KKBUNDLE_LAB, or in the user's cache directory.
func Open(log func(format string, args ...any)) (*Cache, error) {
	root := os.Getenv("KKBUNDLE_LAB")
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("%w: set KKBUNDLE_LAB to a directory", err)
		}
		root = filepath.Join(user, "kkbundle-lab")
	}
	dir, err := filepath.Abs(filepath.Join(root, revision))
	if err != nil {
		return nil, err
	}
	c := &Cache{dir, log}
	return c, os.MkdirAll(c.Path("parts"), 0o755)
}

// Path returns a path inside the cache.
func (c *Cache) Path(elem ...string) string {
	return filepath.Join(append([]string{c.dir}, elem...)...)
}

// A recipe makes one part. It must cope with what an interrupted attempt left behind.
type recipe func(context.Context) error

// once makes the named part, after those that it needs, unless it is there already.
func (c *Cache) once(ctx context.Context, name string, build recipe, needs ...recipe) error {
	done := c.Path("parts", name)
	if exists(done) {
		return nil
	}
	if err := inOrder(ctx, needs...); err != nil {
		return err
	}
	lock, err := sys.Lock(ctx, done+".lock", func() { c.log("waiting for another process to prepare %s", name) })
	if err != nil {
		return err
	}
	defer lock.Close()
	if exists(done) {
		return nil
	}
	c.log("preparing %s", name)
	start := time.Now()
	if err := build(ctx); err != nil {
		return fmt.Errorf("preparing %s in %s: %w", name, c.dir, err)
	}
	c.log("prepared %s in %s", name, time.Since(start).Round(time.Second))
	return os.WriteFile(done, nil, 0o644)
}

func inOrder(ctx context.Context, recipes ...recipe) error {
	for _, build := range recipes {
		if err := build(ctx); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// emptyDir makes dir an empty directory.
func emptyDir(dir string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o755)
}

func writeFile(path, content string, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(content), mode)
}

func symlink(target, path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.Symlink(target, path)
}

// output runs a binary in dir and returns what it printed. A failure carries its messages.
func output(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=", "GOWORK=off", "DEBIAN_FRONTEND=noninteractive")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, stdout, stderr.String())
	}
	return string(stdout), nil
}

// run runs commands in dir, in order, until one fails.
func run(ctx context.Context, dir string, commands ...[]string) error {
	for _, args := range commands {
		if _, err := output(ctx, dir, args...); err != nil {
			return err
		}
	}
	return nil
}
