package status

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/installer/internal/ui"
	"kkbundle.dev/kkbundle/manifest"
)

// Limits on text before it is compressed.
const (
	entryLimit = 1 << 20
	// Hosts share hostsLimit, up to hostLimit each.
	hostLimit  = 16 << 20
	hostsLimit = 128 << 20
	// The namespaces that were asked for share theirs likewise.
	namespaceLimit  = 32 << 20
	namespacesLimit = 128 << 20
	logLines        = 10000
)

// Archive writes a tar.gz of redacted text. It is safe for concurrent use.
type Archive struct {
	dir    string
	redact func(string) string

	mu      sync.Mutex
	gzip    *gzip.Writer
	tar     *tar.Writer
	err     error
	entries int
	gaps    []string
}

// NewArchive starts an archive whose entries lie in one directory.
func NewArchive(w io.Writer, dir string, redact func(string) string) *Archive {
	compressed := gzip.NewWriter(w)
	return &Archive{dir: dir, redact: redact, gzip: compressed, tar: tar.NewWriter(compressed)}
}

// Add writes an entry, redacted. There is no other way in.
func (a *Archive) Add(name string, content []byte) {
	text := a.redact(string(content))
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err == nil {
		// A host chose part of the name.
		a.err = a.tar.WriteHeader(&tar.Header{Name: a.dir + path.Clean("/"+name), Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
	}
	if a.err == nil {
		_, a.err = io.WriteString(a.tar, text)
		a.entries++
	}
}

// Gap records something that could not be gathered.
func (a *Archive) Gap(what string, why any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.gaps = append(a.gaps, fmt.Sprintf("%s: %v\n", what, why))
}

// Close ends the archive, and returns the number of its entries and gaps, and the first error of writing.
func (a *Archive) Close() (entries, gaps int, _ error) {
	if len(a.gaps) > 0 {
		a.Add("missing.txt", []byte(strings.Join(a.gaps, "")))
	}
	if a.err != nil {
		return 0, 0, a.err
	}
	return a.entries, len(a.gaps), errors.Join(a.tar.Close(), a.gzip.Close())
}

// tail returns the last whole lines of text that fit limit. Half a line might hold half a secret, which nothing would recognise.
func tail(text []byte, limit int) []byte {
	if len(text) <= limit {
		return text
	}
	_, rest, _ := bytes.Cut(text[len(text)-limit:], []byte("\n"))
	return append([]byte("[the start is left out]\n"), rest...)
}

// RedactedClusterFile returns the Cluster as kkbundle read it. The user's own text is not
// used, as its comments may hold anything; and so may a script, which is left out.
func RedactedClusterFile(c *manifest.Cluster) ([]byte, error) {
	// This leaves out the hosts' passwords and keys, and the addons' values.
	data, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	var tree any
	if err := json.Unmarshal(data, &tree); err != nil {
		return nil, err
	}
	hideSecrets(tree)
	return yaml.Marshal(tree)
}

func hideSecrets(tree any) {
	switch v := tree.(type) {
	case map[string]any:
		for key, item := range v {
			if key == "password" || key == "bash" {
				v[key] = ui.Hidden
			} else {
				hideSecrets(item)
			}
		}
	case []any:
		for _, item := range v {
			hideSecrets(item)
		}
	}
}
