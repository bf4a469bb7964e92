package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	linkDelay = 50 * time.Millisecond
	linkRate  = 10 * megabyte // a second, for each connection
	// linkBurst is how far a connection may catch up after a late wake-up.
	linkBurst = 10 * time.Millisecond
)

// link is a proxy on loopback that delays each request, and holds each connection to a rate.
type link struct {
	*httptest.Server
	// uploads counts the requests that start or continue an upload.
	uploads atomic.Int64

	mu         sync.Mutex
	open, peak int64
}

type connKey struct{}

func newLink(target string) *link {
	l := &link{}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: target})
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: 10 * time.Second}
	proxy.ErrorLog = log.New(io.Discard, "", 0) // Clients may hang up.
	l.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/uploads/") {
			l.uploads.Add(1)
		}
		time.Sleep(linkDelay)
		// A connection counts from its first answer: by then, the end of one that it replaces has been noticed.
		if c, ok := r.Context().Value(connKey{}).(*slowConn); ok && c.counted.CompareAndSwap(false, true) {
			l.count(1)
		}
		proxy.ServeHTTP(w, r)
	}))
	l.Listener = slowListener{l.Listener, l}
	l.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	l.Start()
	return l
}

func (l *link) address() string { return l.Listener.Addr().String() }

// count changes the number of open connections, and returns the most that there have been.
func (l *link) count(change int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open += change
	l.peak = max(l.peak, l.open)
	return l.peak
}

type slowListener struct {
	net.Listener
	link *link
}

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &slowConn{Conn: conn, link: l.link}, nil
}

type slowConn struct {
	net.Conn
	link    *link
	counted atomic.Bool
	// due is when all that was written so far would have crossed the link.
	due time.Time
}

func (c *slowConn) Write(p []byte) (int, error) {
	if earliest := time.Now().Add(-linkBurst); c.due.Before(earliest) {
		c.due = earliest
	}
	c.due = c.due.Add(time.Duration(len(p)) * time.Second / linkRate)
	time.Sleep(time.Until(c.due))
	return c.Conn.Write(p)
}

func (c *slowConn) Close() error {
	if c.counted.CompareAndSwap(true, false) {
		c.link.count(-1)
	}
	return c.Conn.Close()
}
