package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/internal/remote"
)

// PostRenderVariable tells kkbundle that helm has started it as a post-renderer, and names the file with its settings.
// Old releases of helm can give a post-renderer no arguments.
const PostRenderVariable = "KKBUNDLE_POST_RENDER"

// ErrNoHelm is the error when helm is neither in the bundle nor installed.
var ErrNoHelm = errors.New("there is no helm")

// helmSetup is where helm runs, and how it reaches the API server from there.
type helmSetup struct {
	conn *remote.Conn
	// Binary may be absent until OpenHelm has chosen one.
	Binary    string
	Args, Env []string
	// Dir is the working directory, and Scratch takes helm's inputs while it runs.
	Dir, Scratch string
}

// Helm is a helm binary that uses a Client's API server.
type Helm struct {
	version string
	setup   helmSetup
}

// BundledHelm is the helm that a bundle has. The zero value is none.
type BundledHelm struct {
	SHA256 string
	// Open is nil if a delta left it to its base.
	Open func() (io.ReadCloser, error)
}

// OpenHelm returns the bundle's helm, with which its charts were rendered, or else the one that is installed.
// It installs nothing: a binary that has to be sent stays in memory until the connection ends.
func (c Client) OpenHelm(ctx context.Context, bundled BundledHelm) (*Helm, error) {
	h := &Helm{setup: c.transport.helm()}
	installed, err := hashProc.Call(ctx, h.setup.conn, h.setup.Binary)
	switch {
	case err != nil:
		return nil, err
	case bundled.Open != nil && installed != bundled.SHA256:
		binary, err := bundled.Open()
		if err != nil {
			return nil, err
		}
		defer binary.Close()
		if h.setup.Binary, err = h.setup.conn.HoldBinary(ctx, binary); err != nil {
			return nil, fmt.Errorf("sending helm: %w", err)
		}
	case installed == "":
		return nil, ErrNoHelm
	}
	version, err := h.Run(ctx, HelmCall{Args: []string{"version", "--template={{.Version}}"}})
	h.version, _, _ = strings.Cut(string(version), "+")
	return h, err
}

// IsAtLeast reports whether it is of a minor release, such as v3.13, or of a later one.
func (h *Helm) IsAtLeast(minor string) bool {
	return kubeversion.CompareComponents(h.version, minor+".0-0") >= 0
}

// HelmCall is one run of helm.
type HelmCall struct {
	Args []string
	// Chart is an archive, which becomes the last argument. Values may hold secrets, and go through standard input.
	Chart  []byte `json:"-"`
	Values []byte
	// PostRender, if set, makes kkbundle the post-renderer, with these settings.
	PostRender []byte
	Timeout    time.Duration
}

// Run returns what helm printed. It does not try again. If ctx ends, or kkbundle does, so does helm.
func (h *Helm) Run(ctx context.Context, call HelmCall) ([]byte, error) {
	// From version 4 on, only a plugin can post-render: https://github.com/helm/helm/blob/v4.0.0/pkg/cmd/flags.go#L171
	req := helmRequest{Setup: h.setup, Call: call, AsPlugin: call.PostRender != nil && h.IsAtLeast("v4.0")}
	out, err := helmProc.Send(ctx, h.setup.conn, req, bytes.NewReader(call.Chart))
	if failed, ok := errors.AsType[*remote.CommandError](err); ok && failed.ExitCode > 0 {
		return nil, fmt.Errorf("helm %s: %s", call.Args[0], cmp.Or(helmsCause(out.Stderr), failed.Reason))
	}
	return out.Stdout, err
}

// helmNoise matches what helm puts around the cause of a failure.
var helmNoise = regexp.MustCompile(`(?s)^.*?(^|\n)Error: |(UPGRADE|INSTALLATION) FAILED: |error while running (post render|command).*error output:\s*(kkbundle: )?|Use --debug flag.*`)

// helmsCause returns helm's error on one line. It often goes on after a colon in the next.
func helmsCause(stderr []byte) string {
	const longest = 2000
	cause := quotedObjects.ReplaceAllString(helmNoise.ReplaceAllString(string(stderr), ""), "(left out)")
	cause = strings.Join(strings.Fields(cause), " ")
	return strings.ToValidUTF8(cause[:min(len(cause), longest)], "")
}

var hashProc = remote.NewProc("kube.hash", func(_ context.Context, path string, _ io.Reader) (string, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return hex.EncodeToString(sum.Sum(nil)), err
})

type helmRequest struct {
	Setup    helmSetup
	Call     HelmCall
	AsPlugin bool
}

var helmProc = remote.NewProc("kube.helm", runHelm)

func runHelm(ctx context.Context, req helmRequest, body io.Reader) (out remote.Output, _ error) {
	chart, err := io.ReadAll(body)
	if err = errors.Join(err, os.MkdirAll(req.Setup.Scratch, 0o700)); err != nil {
		return out, err
	}
	dir, err := os.MkdirTemp(req.Setup.Scratch, "kkbundle-helm-")
	if err != nil {
		return out, err
	}
	defer os.RemoveAll(dir)
	command := remote.Command{
		Args:    slices.Concat([]string{req.Setup.Binary}, req.Call.Args, req.Setup.Args),
		Env:     append(req.Setup.Env, "HELM_PLUGINS="+dir),
		Dir:     req.Setup.Dir,
		Stdin:   req.Call.Values,
		Timeout: req.Call.Timeout,
		Secret:  true, // A chart's notes often print passwords.
	}
	if req.Call.PostRender != nil {
		if err := addPostRenderer(&command, dir, req); err != nil {
			return out, err
		}
	}
	if len(chart) > 0 {
		archive := filepath.Join(dir, "chart.tgz")
		command.Args = append(command.Args, "--values=-", archive)
		if err := os.WriteFile(archive, chart, 0o600); err != nil {
			return out, err
		}
	}
	return remote.Exec(ctx, command)
}

// addPostRenderer names this very binary, whichever kkbundle the host has installed.
func addPostRenderer(command *remote.Command, dir string, req helmRequest) error {
	settings := filepath.Join(dir, "settings.json")
	renderer, err := remote.OwnBinary()
	if err = errors.Join(err, os.WriteFile(settings, req.Call.PostRender, 0o600)); err != nil {
		return err
	}
	command.Env = append(command.Env, PostRenderVariable+"="+settings)
	if req.AsPlugin {
		plugin := fmt.Appendf(nil, `{"apiVersion": "v1", "type": "postrenderer/v1", "name": "kkbundle", "version": "1.0.0", "runtime": "subprocess",
			"runtimeConfig": {"platformCommand": [{"command": %q}]}}`, renderer)
		renderer = "kkbundle"
		err = errors.Join(os.Mkdir(filepath.Join(dir, renderer), 0o700), os.WriteFile(filepath.Join(dir, renderer, "plugin.yaml"), plugin, 0o600))
	}
	command.Args = append(command.Args, "--post-renderer="+renderer)
	return err
}
