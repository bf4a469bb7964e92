package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func kubeconfigFor(t *testing.T, server string) Kubeconfig {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	text := fmt.Sprintf("{contexts: [{name: a, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Kubeconfig{Path: path, Context: "a"}
}

func TestAServerBehindAGateway(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/clusters/a/version", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"gitVersion": "v1.34.3"}`) })
	mux.Handle("/clusters/a/moved", http.RedirectHandler("/clusters/a/version", http.StatusFound))
	server := httptest.NewServer(mux)
	defer server.Close()
	c, err := kubeconfigFor(t, server.URL+"/clusters/a/").Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if version, err := c.Client.Version(t.Context()); version != "v1.34.3" || err != nil {
		t.Errorf("got %q, %v", version, err)
	}
	if found, err := c.Exists(t.Context(), "/moved"); found || !strings.Contains(fmt.Sprint(err), "302") {
		t.Errorf("a redirect: got %t, %v", found, err)
	}
}

func TestAServerThatIsDownIsNotWaitedFor(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	server.Close()
	began := time.Now()
	_, err := kubeconfigFor(t, server.URL).Open(t.Context())
	if !strings.Contains(fmt.Sprint(err), "cannot reach the API server") || time.Since(began) >= retryLimit {
		t.Errorf("got %v after %s", err, time.Since(began))
	}
}
