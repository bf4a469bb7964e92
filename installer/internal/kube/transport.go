package kube

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/internal/remote"
)

// A transport is a way to an API server.
type transport interface {
	// send makes one request. A refusal is a response, not an error.
	send(context.Context, request) (response, error)
	// helm says how that binary is pointed at the same server.
	helm() helmSetup
}

type request struct {
	Method, Path, ContentType string
	Body                      []byte
}

type response struct {
	Code int
	Body []byte
	// Date is the server's clock.
	Date time.Time
}

const maxResponse = 256 << 20

// endpoint is an API server as this machine reaches it.
type endpoint struct {
	url, authorization string
	http               *http.Transport
	timeout            time.Duration
}

// send follows no redirect, which would take the credentials elsewhere.
func (e endpoint) send(ctx context.Context, req request) (response, error) {
	out, err := http.NewRequestWithContext(ctx, req.Method, e.url+req.Path, bytes.NewReader(req.Body))
	if err != nil {
		return response{}, err
	}
	if req.ContentType != "" {
		out.Header.Set("Content-Type", req.ContentType)
	}
	if e.authorization != "" {
		out.Header.Set("Authorization", e.authorization)
	}
	client := http.Client{
		Transport: e.http, Timeout: e.timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(out)
	if err != nil {
		return response{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxResponse))
	date, _ := http.ParseTime(resp.Header.Get("Date"))
	return response{resp.StatusCode, body, date}, err
}

const (
	// AdminConf is the administrator's kubeconfig on every control plane.
	AdminConf = "/etc/kubernetes/admin.conf"
	// Port is where every API server listens, whatever the endpoint's port is.
	Port = 6443

	// toolHome takes the caches that kubectl and helm would leave in root's.
	toolHome = "/run/kkbundle-kubectl"
)

// ControlPlane is a host whose own API server is used from the host itself, with its admin.conf, kubectl and helm.
type ControlPlane struct {
	Conn    *remote.Conn
	Address netip.Addr
	// Port replaces the usual one, and Root is put before each path on the host. Both are empty on a real control plane.
	Port uint16
	Root string
}

// Client returns the client of the host's API server.
func (p ControlPlane) Client() Client { return Client{transport: p} }

func (p ControlPlane) server() string {
	return "https://" + netip.AddrPortFrom(p.Address, cmp.Or(p.Port, Port)).String()
}

func (p ControlPlane) send(ctx context.Context, req request) (response, error) {
	return requestProc.Call(ctx, p.Conn, hostRequest{req, p.Root + AdminConf, p.server()})
}

func (p ControlPlane) kubectl(ctx context.Context, c remote.Command) (remote.Output, error) {
	c.Args = slices.Concat([]string{p.Root + "/usr/local/bin/kubectl", "--kubeconfig", p.Root + AdminConf, "--server", p.server()}, c.Args)
	c.Env = []string{"HOME=" + p.Root + toolHome}
	return p.Conn.Run(ctx, c)
}

func (p ControlPlane) helm() helmSetup {
	return helmSetup{
		conn:    p.Conn,
		Binary:  p.Root + "/usr/local/bin/helm",
		Args:    []string{"--kubeconfig", p.Root + AdminConf, "--kube-apiserver", p.server()},
		Env:     []string{"HOME=" + p.Root + toolHome},
		Scratch: p.Root + toolHome,
	}
}

type hostRequest struct {
	request
	Kubeconfig, Server string
}

var requestProc = remote.NewProc("kube.request", new(requester).send)

// requester makes requests on the control plane. It keeps its connections while admin.conf stays the same.
type requester struct {
	mu   sync.Mutex
	conf []byte
	http *http.Transport
}

func (r *requester) send(ctx context.Context, req hostRequest, _ io.Reader) (response, error) {
	connections, err := r.connections(req.Kubeconfig)
	if err != nil {
		return response{}, err
	}
	return endpoint{url: req.Server, http: connections, timeout: 20 * time.Second}.send(ctx, req.request)
}

func (r *requester) connections(path string) (*http.Transport, error) {
	conf, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.http != nil && bytes.Equal(conf, r.conf) {
		return r.http, nil
	}
	credentials, parseErr := ParseKubeconfig(conf)
	config, err := credentials.TLS()
	if err = cmp.Or(parseErr, err); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	r.conf = conf
	r.http = &http.Transport{TLSClientConfig: config, TLSHandshakeTimeout: 5 * time.Second}
	return r.http, nil
}
