package move

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/internal/remote"
)

// A relay is a proxy on a host's loopback that leads only to etcd's members. Their TLS passes through it untouched.
type relay struct {
	mu     sync.Mutex
	url    string
	routes map[string]string
}

var relayProc = remote.NewProc("move.relay", new(relay).serve)

// serve starts the relay, or changes its routes, and returns its URL. It ends with the agent.
func (r *relay) serve(ctx context.Context, routes map[string]string, _ io.Reader) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.routes = routes; r.url != "" {
		return r.url, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: r, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	r.url = "http://" + listener.Addr().String()
	return r.url, nil
}

func (r *relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	to := r.routes[req.Host]
	r.mu.Unlock()
	if req.Method != http.MethodConnect || to == "" {
		http.Error(w, "that is no member of etcd", http.StatusForbidden)
		return
	}
	far, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(req.Context(), "tcp", to)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	// Either side sees a failure for itself, as the end of its connection.
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(far, buffered)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}
