package buildinfo

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
)

// mark is set at link time by the Makefile, to the Mark of the commit or, if files differ from it, of a checksum of the source.
var mark string

const markPrefix, markSuffix = "[kkbundle-build=", "]"

// Mark is the text by which a binary shows its build to a machine that cannot run it.
func Mark(build string) string { return markPrefix + build + markSuffix }

// Build identifies the source of the running binary, whatever system and architecture it was compiled for.
// A binary whose source is unknown is identified by its own hash, and so is the same build only as its copies.
var Build = sync.OnceValue(func() string {
	if mark != "" {
		return strings.TrimSuffix(strings.TrimPrefix(mark, markPrefix), markSuffix)
	}
	info, _ := debug.ReadBuildInfo()
	if build := RecordedBuild(info); build != "" {
		return build
	}
	sum, err := hashSelf()
	if err != nil {
		return "unknown-" + rand.Text()
	}
	return FileBuild(sum)
})

// RecordedBuild returns the Build of a binary from the go command's notes, or "" if they do not name its exact source.
func RecordedBuild(info *debug.BuildInfo) string {
	revision := recordedCommit(info)
	if revision == unknown || strings.HasSuffix(revision, dirty) {
		return ""
	}
	return revision
}

// FileBuild returns the Build of a binary whose source is unknown, from its SHA-256.
func FileBuild(sum []byte) string { return fmt.Sprintf("file-%.6x", sum) }

func hashSelf() ([]byte, error) {
	path := "/proc/self/exe" // An agent has removed its own file.
	if runtime.GOOS != "linux" {
		path, _ = os.Executable()
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	return hash.Sum(nil), err
}
