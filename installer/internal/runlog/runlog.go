// Package runlog keeps the whole log of a run in a file, free of secrets.
package runlog

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/manifest"
)

// Nothing writes secrets to the log on purpose. These catch what a program or a user's script prints.
var secretShapes = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`)

// shortestSecret is the length below which hiding every occurrence would garble the log, and so give the secret away.
const shortestSecret = 4

// Log is a run's log. It is safe for concurrent use.
type Log struct {
	mu      sync.Mutex
	file    *os.File
	secrets []string
}

// Open appends to the log at path. With no path, or with an error, the Log still redacts but keeps nothing.
func Open(path string, c *manifest.Cluster) (*Log, error) {
	l := &Log{}
	if c != nil {
		for _, h := range c.Spec.Hosts {
			l.Hide(h.Password, h.SudoPassword, h.Passphrase, h.PrivateKey)
		}
		for _, auth := range c.Spec.Registry.Auths {
			l.Hide(auth.Password)
		}
	}
	if path == "" {
		return l, nil
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err == nil {
		l.file = file
	}
	return l, err
}

// Hide adds secrets to those that are kept out.
func (l *Log) Hide(secrets ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, secret := range secrets {
		if len(secret) >= shortestSecret && !slices.Contains(l.secrets, secret) {
			l.secrets = append(l.secrets, secret)
		}
	}
	slices.SortFunc(l.secrets, func(a, b string) int { return len(b) - len(a) }) // One may hold another.
}

// Redact returns text without the secrets.
func (l *Log) Redact(text string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, secret := range l.secrets {
		text = strings.ReplaceAll(text, secret, "[hidden]")
	}
	return secretShapes.ReplaceAllString(text, "[hidden]")
}

// Write adds an entry about a host.
func (l *Log) Write(host, text string) {
	if l.file != nil {
		fmt.Fprintf(l.file, "%s %s: %s\n", time.Now().Format("2006-01-02 15:04:05.000"), host, strings.ReplaceAll(l.Redact(text), "\n", "\n    "))
	}
}

// Writer returns a writer into the log.
func (l *Log) Writer() io.Writer {
	if l.file == nil {
		return io.Discard
	}
	return l.Redacting(l.file)
}

// Redacting returns a writer that passes each write on to w without the secrets.
func (l *Log) Redacting(w io.Writer) io.Writer { return redacting{l, w} }

type redacting struct {
	log *Log
	w   io.Writer
}

func (r redacting) Write(p []byte) (int, error) {
	_, err := io.WriteString(r.w, r.log.Redact(string(p)))
	return len(p), err
}

// Path returns the log's file, or "".
func (l *Log) Path() string {
	if l.file == nil {
		return ""
	}
	return l.file.Name()
}

// Close closes the file.
func (l *Log) Close() {
	if l.file != nil {
		_ = l.file.Close()
	}
}
