// Package service is the embedded registry: CNCF distribution's handlers and
// storage, behind a front that adds logins, mirror requests and care for the disk.
package service

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/distribution/distribution/v3/configuration"
	"github.com/distribution/distribution/v3/registry/handlers"
	"github.com/sirupsen/logrus"

	_ "github.com/distribution/distribution/v3/registry/storage/driver/filesystem" // The one storage driver that we use.

	"kkbundle.dev/kkbundle/internal/imageref"
	"kkbundle.dev/kkbundle/registry/internal/api"
)

// Options configures the registry.
type Options struct {
	DataDir string
	// PushUser may be empty, and then nobody can push.
	PushUser           string
	PushPasswordSHA256 []byte
	// Certificate tells the registry its own names. It may be nil.
	Certificate *x509.Certificate
	// Log gets a line for each request that fails through no fault of the client.
	Log io.Writer
}

type registry struct {
	options Options
	app     http.Handler
	gate    *gate
	store   store
	origins *origins
	log     *log.Logger
}

// silence stops distribution's log, which has a line for every request and calls each 404 an error.
var silence = sync.OnceFunc(func() {
	logrus.SetOutput(io.Discard)
	logrus.SetLevel(logrus.PanicLevel)
})

// New opens the data folder and returns the registry's handler. It writes
// nothing there, so that a registry on a full disk still starts and serves.
func New(ctx context.Context, o Options) (http.Handler, error) {
	if err := os.MkdirAll(o.DataDir, 0o700); err != nil {
		return nil, err
	}
	r := &registry{options: o, gate: newGate(o.PushUser, o.PushPasswordSHA256), store: store(o.DataDir), log: log.New(o.Log, "", 0)}
	var err error
	if r.origins, err = loadOrigins(filepath.Join(o.DataDir, "origins.json")); err != nil {
		r.log.Printf("mirror requests fail until the next push: %v", err)
	}
	if err := r.store.dropUploads(); err != nil {
		return nil, fmt.Errorf("removing unfinished uploads: %w", err)
	}

	silence()
	config := &configuration.Configuration{Storage: configuration.Storage{
		"filesystem": {"rootdirectory": o.DataDir},
		"delete":     {"enabled": true},
	}}
	config.HTTP.RelativeURLs = true
	config.Catalog.MaxEntries = 1000
	// A pinned index can have Windows children, whose base layers lie elsewhere.
	config.Validation.Manifests.URLs.Allow = []string{"^https?://"}
	// The trace exporter is set up by distribution's own server, which is not used here.
	r.app = handlers.NewApp(ctx, config)
	return r, nil
}

func (s *registry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(api.EmbeddedHeader, "1")
	route, routed := api.ParseRoute(r.URL.Path)
	switch {
	case r.URL.Path == "/healthz":
		w.WriteHeader(http.StatusOK)
	case r.URL.Path == tokenPath:
		s.gate.serveToken(w, r)
	case !s.gate.admit(w, r, route):
	case r.URL.Path == api.OriginsPath:
		s.serveOrigins(w, r)
	case routed && api.IsRead(r):
		s.serveRead(w, r, route)
	case routed:
		s.serveWrite(w, r, route)
	default:
		s.app.ServeHTTP(w, r)
	}
}

// serveRead answers for the registry's own names, and for those that images had at their sources.
func (s *registry) serveRead(w http.ResponseWriter, r *http.Request, route api.Route) {
	if route.Kind != api.Manifests && route.Kind != api.Blobs {
		s.app.ServeHTTP(w, r)
		return
	}
	source := s.mirrored(r)
	if source == "" && s.store.has(route) {
		s.app.ServeHTTP(w, r)
		return
	}
	names := []string{source + "/" + route.Repository}
	if source == "" {
		// Docker does not tell a mirror that it means Docker Hub, and other clients put the source in the path.
		names = []string{route.Repository, imageref.DockerHub + "/" + route.Repository}
	}
	for _, name := range names {
		for _, found := range s.origins.routes(name, route) {
			if s.store.has(found) {
				s.app.ServeHTTP(w, rerouted(r, found.Path(), ""))
				return
			}
		}
	}
	if source == "" {
		s.app.ServeHTTP(w, r)
		return
	}
	route.NotFound(w, fmt.Sprintf("no bundle has brought %s of %s here", route.Reference, names[0]))
}

// mirrored returns the registry that a client takes us for, or "" if it means this one.
func (s *registry) mirrored(r *http.Request) string {
	hostname := func(host string) string { return (&url.URL{Host: host}).Hostname() }
	ns := r.URL.Query().Get("ns")
	if ns == "" && strings.EqualFold(hostname(r.Host), api.HubMirrorName) {
		return imageref.DockerHub
	}
	// containerd also sends ns when hosts.toml gives this registry's own name another address.
	own := s.options.Certificate
	samePort := (&url.URL{Host: ns}).Port() == (&url.URL{Host: r.Host}).Port()
	if ns == r.Host || own != nil && samePort && own.VerifyHostname(hostname(ns)) == nil {
		return ""
	}
	return imageref.NormalizeHost(ns)
}

func rerouted(r *http.Request, path, query string) *http.Request {
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath, r.URL.RawQuery = path, "", query
	return r
}
