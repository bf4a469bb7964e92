package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
)

// Kubeconfig names a cluster that this machine reaches directly.
type Kubeconfig struct {
	// Path defaults to kubectl's own files, and Context to their current one.
	Path, Context string
	// Local is the connection to this machine, on which helm runs. A client that only makes requests needs none.
	Local *remote.Conn
	// Stderr takes a credential plugin's messages.
	Stderr io.Writer
}

// Direct is a cluster that has been reached by a kubeconfig.
type Direct struct {
	Client
	// Context and Namespace are the kubeconfig's, and Server is its URL.
	Context, Namespace, Server string
	Version                    string
	// Skew is how far the server's clock is ahead of this machine's.
	Skew time.Duration
}

// Files returns Path or, without one, those of kubectl's default files that exist.
func (k Kubeconfig) Files() []string {
	if k.Path != "" {
		return []string{k.Path}
	}
	paths := filepath.SplitList(os.Getenv("KUBECONFIG"))
	if home, err := os.UserHomeDir(); len(paths) == 0 && err == nil {
		paths = []string{filepath.Join(home, ".kube", "config")}
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	})
}

// Open returns the cluster's client. It asks the server once, so that a wrong address is not waited out as a transient fault.
func (k Kubeconfig) Open(ctx context.Context) (*Direct, error) {
	paths := k.Files()
	if len(paths) == 0 {
		return nil, fault.Invalid.Errorf("there is no kubeconfig in $KUBECONFIG or ~/.kube/config; name one with --kubeconfig")
	}
	config, err := readKubeconfigs(paths)
	if err != nil {
		return nil, fault.Invalid.Wrap(err)
	}
	k.Context = cmp.Or(k.Context, config.CurrentContext)
	server, err := config.endpoint(ctx, k.Context, k.Stderr)
	if err != nil {
		return nil, fault.Invalid.Errorf("the kubeconfig %s: %w", strings.Join(paths, ", "), err)
	}
	resp, err := server.send(ctx, request{Method: http.MethodGet, Path: "/version"})
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot reach the API server: %w", err)
	case resp.Code == http.StatusUnauthorized:
		return nil, errors.New("the kubeconfig's credentials were refused; have they expired?")
	case resp.Code >= http.StatusInternalServerError:
		return nil, fmt.Errorf("cannot reach the API server: its address answers %d %s", resp.Code, http.StatusText(resp.Code))
	}
	transport := &direct{Kubeconfig: k, config: config}
	transport.server.Store(server)
	chosen, _ := findEntry(config.Contexts, "context", k.Context)
	var version struct{ GitVersion string }
	_ = json.Unmarshal(resp.Body, &version) // A gateway may keep it to itself.
	d := &Direct{Client: Client{transport}, Context: k.Context, Namespace: chosen.Context.Namespace, Server: server.url, Version: version.GitVersion}
	if !resp.Date.IsZero() {
		d.Skew = time.Until(resp.Date)
	}
	return d, nil
}

type direct struct {
	Kubeconfig
	config kubeconfig
	server atomic.Pointer[endpoint]
}

// send gets the credentials anew when they are refused: a plugin's token may not last as long as a rollout.
func (d *direct) send(ctx context.Context, req request) (response, error) {
	resp, err := d.server.Load().send(ctx, req)
	if err != nil || resp.Code != http.StatusUnauthorized {
		return resp, err
	}
	renewed, err := d.config.endpoint(ctx, d.Context, d.Stderr)
	if err != nil {
		return resp, err
	}
	d.server.Store(renewed)
	return renewed.send(ctx, req)
}

// helm keeps the user's environment and directory, which a credential plugin and a relative path depend on.
// helm's own variables could point it at another cluster.
func (d *direct) helm() helmSetup {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "HELM_") })
	setup := helmSetup{
		conn:    d.Local,
		Args:    []string{"--kube-context=" + d.Context},
		Env:     append(env, "KUBECONFIG="+strings.Join(d.Files(), string(filepath.ListSeparator))),
		Scratch: os.TempDir(),
	}
	setup.Dir, _ = os.Getwd()
	setup.Binary, _ = exec.LookPath("helm")
	return setup
}
