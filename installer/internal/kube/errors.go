package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/internal/remote"
)

// ErrConflict is matched by the error for an object that exists already, or has changed since it was read.
var ErrConflict = errors.New("conflict")

// ErrNotFound is matched by the error for an object that does not exist.
var ErrNotFound = errors.New("not found")

// ErrForbidden is matched by the error for a request that the user has no right to make.
var ErrForbidden = errors.New("forbidden")

// StatusError is a refusal by the API server.
type StatusError struct {
	Code int
	// Causes are the particulars, where the server gives them.
	Causes   []string
	message  string
	starting bool
}

func newStatusError(req request, resp response) *StatusError {
	var status struct {
		Message string
		Details struct{ Causes []struct{ Message string } }
	}
	if json.Unmarshal(resp.Body, &status) != nil {
		// The health endpoints answer with a line for each check; the failed ones start with [-].
		for line := range strings.Lines(string(resp.Body)) {
			if strings.HasPrefix(line, "[-]") {
				status.Message += strings.TrimSpace(line) + " "
			}
		}
	}
	e := &StatusError{Code: resp.Code, message: fmt.Sprintf("%s %s: %d %s: %s", req.Method, req.Path, resp.Code, http.StatusText(resp.Code), strings.TrimSpace(status.Message))}
	for _, cause := range status.Details.Causes {
		e.Causes = append(e.Causes, cause.Message)
	}
	return e
}

func (e *StatusError) Error() string { return e.message }

// Is makes a 403 match ErrForbidden, a 404 ErrNotFound, and a 409 ErrConflict.
func (e *StatusError) Is(target error) bool {
	switch e.Code {
	case http.StatusForbidden:
		return target == ErrForbidden
	case http.StatusNotFound:
		return target == ErrNotFound
	case http.StatusConflict:
		return target == ErrConflict
	}
	return false
}

// transientSigns are what the API server, etcd, kubectl and helm say of faults that cure themselves.
var transientSigns = []string{
	"etcdserver: request timed out", "etcdserver: leader changed", "etcdserver: no leader", "etcdserver: too many requests",
	"etcdserver: rpc not supported for learner",
	// An API server finds out within 40 seconds that a member of etcd has gone, and fails what it had sent there:
	// https://github.com/kubernetes/apiserver/blob/v0.33.13/pkg/storage/storagebackend/factory/etcd3.go#L63
	"rpc error: code = Unavailable",
	"connection refused", "was refused", "connection reset by peer", "i/o timeout", "TLS handshake timeout", "unexpected EOF",
	"http2: client connection lost", "http2: server sent GOAWAY", "context deadline exceeded", "Client.Timeout exceeded",
	// An API server that gives up on a request resets its stream.
	"INTERNAL_ERROR; received from peer", `": EOF`,
	"the server is currently unable to handle the request", "the server was unable to return a response in the time allotted",
	"request did not complete within", "Too many requests", "the object has been modified",
	// A webhook that an earlier addon registered may not be running yet.
	"failed calling webhook",
}

// IsTransient reports whether err is a fault that is worth waiting out.
func IsTransient(err error) bool {
	if errors.Is(err, remote.ErrDisconnected) {
		return false
	}
	text := err.Error()
	if status, ok := errors.AsType[*StatusError](err); ok {
		switch status.Code {
		case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true
		case http.StatusForbidden:
			return status.starting
		}
	} else if command, ok := errors.AsType[*remote.CommandError](err); ok {
		text = command.Tail
	}
	return slices.ContainsFunc(transientSigns, func(sign string) bool { return strings.Contains(text, sign) })
}

// retryLimit is how long a transient fault, such as an etcd that is electing a leader, is waited out.
const retryLimit = 2 * time.Minute

// Retry calls try again, with back-off, for as long as it fails in a way that passes by itself.
func Retry(ctx context.Context, try func() error) error {
	return engine.Until(ctx, retryLimit, 5*time.Second, func() error {
		err := try()
		if err != nil && !IsTransient(err) {
			return engine.Lasting(err)
		}
		return err
	})
}

// quotedObjects matches the ways in which errors quote a whole patch, object or pod template, which may hold secrets.
var quotedObjects = regexp.MustCompile(`(?m)^(\{|Object: ).*$|Invalid value: [\w.&\[\]]*\{.*\}|"(\{|map\[)(\\.|[^"\\])*"`)

// withoutObjects returns kubectl's error with those left out.
func withoutObjects(err error, stderr []byte) error {
	failed, ok := errors.AsType[*remote.CommandError](err)
	if !ok {
		return err
	}
	lines := strings.Split(strings.TrimSpace(quotedObjects.ReplaceAllString(string(stderr), "(left out)")), "\n")
	clean := *failed
	clean.Tail = strings.Join(lines[max(len(lines)-20, 0):], "\n")
	return &clean
}
