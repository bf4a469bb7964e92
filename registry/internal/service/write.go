package service

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"kkbundle.dev/kkbundle/registry/internal/api"
)

// answer holds back distribution's short response to a write, so that we can act on it first.
type answer struct {
	bytes.Buffer
	header http.Header
	status int
}

func (a *answer) Header() http.Header    { return a.header }
func (a *answer) WriteHeader(status int) { a.status = status }

// diskFull reports whether the error body holds ENOSPC or EDQUOT. Distribution gives the
// system's error either as text or as the fields of a PathError.
func (a *answer) diskFull() bool {
	for _, sign := range []string{"no space left on device", "disk quota exceeded", `"Err":28}`, `"Err":122}`} {
		if strings.Contains(a.String(), sign) {
			return true
		}
	}
	return false
}

func (s *registry) ask(r *http.Request) *answer {
	a := &answer{header: http.Header{}, status: http.StatusOK}
	s.app.ServeHTTP(a, r)
	return a
}

func (s *registry) serveWrite(w http.ResponseWriter, r *http.Request, route api.Route) {
	var a *answer
	if digest := r.URL.Query().Get("digest"); r.Method == http.MethodPost && route.Kind == api.Uploads && digest != "" {
		a, route = s.uploadAtOnce(r, route, digest)
	} else {
		a = s.ask(r)
	}
	// Distribution keeps a failed upload for a week, and a few of them keep a disk full. It reports
	// a client that went away as 499; one that was sending a chunk may come back for the rest.
	failed := a.status >= http.StatusInternalServerError
	if route.Kind == api.Uploads && route.Reference != "" && (failed || a.status == 499 && r.Method != http.MethodPatch) {
		if err := s.store.dropUpload(route); err != nil {
			s.log.Printf("removing a failed upload: %v", err)
		}
	}
	if failed {
		s.log.Printf("%s %s: %s", r.Method, route.Path(), strings.TrimSpace(a.String()))
		// A client that is still sending would see a broken connection and not the reason.
		_, _ = io.Copy(io.Discard, r.Body)
		if a.diskFull() {
			s.refuseFull(w)
			return
		}
	}
	maps.Copy(w.Header(), a.header)
	w.WriteHeader(a.status)
	_, _ = a.WriteTo(w)
}

func (s *registry) refuseFull(w http.ResponseWriter) {
	api.Error(w, http.StatusInsufficientStorage, "UNKNOWN", fmt.Sprintf("the disk that holds %s on the registry's host is full", s.options.DataDir))
}

// uploadAtOnce takes a blob in one POST, as the specification allows and distribution does not.
// It also returns the route of the upload that it began.
func (s *registry) uploadAtOnce(r *http.Request, route api.Route, digest string) (*answer, api.Route) {
	start := rerouted(r, r.URL.Path, "")
	start.Body, start.ContentLength = http.NoBody, 0
	a := s.ask(start)
	location, err := url.Parse(a.header.Get("Location"))
	if a.status != http.StatusAccepted || err != nil {
		return a, route
	}
	query := location.Query()
	query.Set("digest", digest)
	finish := rerouted(r, location.Path, query.Encode())
	finish.Method = http.MethodPut
	route, _ = api.ParseRoute(location.Path)
	return s.ask(finish), route
}
