//go:build integration

package apitest

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/pki"
	"kkbundle.dev/kkbundle/internal/remote"
)

// TimedOut is what the API server says when etcd is slow.
const TimedOut = "etcdserver: request timed out"

// ControlPlane is a temporary directory with admin.conf and kubectl, whose requests reach a Server unless a Fault stops them.
type ControlPlane struct {
	kube.Client
	// Root is put before each path on it.
	Root string
	Conn *remote.Conn

	mu       sync.Mutex
	fault    Fault
	requests []string
}

// Fault answers the next Times requests that begin with Request, such as "GET /api/v1/nodes", in the server's place.
type Fault struct {
	Request     string
	Times, Code int
	Message     string
	// CarriedOut lets the server do what was asked all the same.
	CarriedOut bool
}

// ControlPlane returns a new control plane in front of the server.
func (s Server) ControlPlane(t *testing.T) *ControlPlane {
	t.Helper()
	ca := need(pki.NewCA("test"))(t)
	pair := need(ca.Ensure(pki.Pair{}, "admin", "127.0.0.1"))(t)
	config := need(kube.Credentials{CA: ca.Cert, Cert: pair.Cert, Key: pair.Key}.TLS())(t)
	config.ClientCAs = config.RootCAs
	config.ClientAuth = tls.RequireAndVerifyClientCert
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(need(os.ReadFile(s.certFile))(t))
	behind := &httputil.ReverseProxy{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme = "https"
		r.Out.URL.Host = s.address
		r.Out.Header.Set("Authorization", "Bearer "+s.token)
	}}
	c := &ControlPlane{Root: t.TempDir()}
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, behind) }))
	front.TLS = config
	front.StartTLS()
	t.Cleanup(front.Close)

	address := netip.MustParseAddrPort(front.Listener.Addr().String())
	c.Conn = remote.Local(t.Context())
	c.Client = kube.ControlPlane{Conn: c.Conn, Address: address.Addr(), Port: address.Port(), Root: c.Root}.Client()
	t.Cleanup(func() { _ = c.Conn.Close() })
	encode := base64.StdEncoding.EncodeToString
	// The server in the file is the endpoint, which a control plane must not depend on.
	c.Write(t, kube.AdminConf, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: t, contexts: [{name: t, context: {cluster: t, user: t}}],
  users: [{name: t, user: {client-certificate-data: %s, client-key-data: %s}}],
  clusters: [{name: t, cluster: {server: "%s/not-here", certificate-authority-data: %s}}]}`, encode(pair.Cert), encode(pair.Key), front.URL, encode(ca.Cert)))
	c.Install(t, "kubectl", s.kubectlPath)
	return c
}

// Direct returns a client that reaches the control plane by a kubeconfig, and runs its binaries on this machine.
func (c *ControlPlane) Direct(t *testing.T) kube.Client {
	t.Helper()
	conf := strings.Replace(string(need(os.ReadFile(c.Root+kube.AdminConf))(t)), "/not-here", "", 1)
	t.Setenv("HOME", t.TempDir()) // For helm's cache.
	t.Setenv("PATH", c.Root+"/usr/local/bin")
	return need(kube.Kubeconfig{Path: WriteTemp(t, conf), Local: c.Conn}.Open(t.Context()))(t).Client
}

func need[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Write puts a file on the control plane.
func (c *ControlPlane) Write(t *testing.T, path string, content []byte) {
	t.Helper()
	need(0, os.MkdirAll(filepath.Dir(c.Root+path), 0o700))(t)
	need(0, os.WriteFile(c.Root+path, content, 0o700))(t)
}

// Install links a binary into the control plane's /usr/local/bin.
func (c *ControlPlane) Install(t *testing.T, name, binary string) {
	t.Helper()
	need(0, os.MkdirAll(c.Root+"/usr/local/bin", 0o700))(t)
	need(0, os.Symlink(binary, c.Root+"/usr/local/bin/"+name))(t)
}

// Inject sets the fault, and forgets the requests so far.
func (c *ControlPlane) Inject(f Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fault = f
	c.requests = nil
}

// Count returns how many requests began with prefix.
func (c *ControlPlane) Count(prefix string) (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, request := range c.requests {
		if strings.HasPrefix(request, prefix) {
			n++
		}
	}
	return n
}

func (c *ControlPlane) serve(w http.ResponseWriter, r *http.Request, behind http.Handler) {
	request := r.Method + " " + r.URL.Path
	c.mu.Lock()
	c.requests = append(c.requests, request)
	f := c.fault
	fails := f.Times > 0 && strings.HasPrefix(request, f.Request)
	if fails {
		c.fault.Times--
	}
	c.mu.Unlock()
	if !fails {
		behind.ServeHTTP(w, r)
		return
	}
	if f.CarriedOut {
		behind.ServeHTTP(httptest.NewRecorder(), r)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(f.Code)
	fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d, "message": %q}`, f.Code, f.Message)
}
