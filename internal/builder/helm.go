package builder

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/mholt/archives"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/kubeversion"
	"kkbundle.dev/kkbundle/manifest"
)

const helmTimeout = 2 * time.Minute

// helm is a copy of helm for this machine, in a directory that only this user can read.
type helm struct {
	dir, binary string
}

// helmRequest asks for the version that the bundle carries, so that charts render here as they will there.
func (b *builder) helmRequest() (request, error) {
	newest := kubeversion.For(kubeversion.Version{Major: 1, Minor: kubeversion.NewestMinor})
	p := componentRelease{artifact.Helm, manifest.Source{Version: newest.Suitable.Helm}}
	if b.Zone == fetch.ZoneChina {
		p.source.Version = newest.SuitableInChina.Helm
	}
	releases := b.releases()
	if i := slices.IndexFunc(releases, func(p componentRelease) bool { return p.component == artifact.Helm }); i >= 0 {
		p = releases[i]
	}
	if !slices.Contains(b.nodeArches(), runtime.GOARCH) {
		p.source = manifest.Source{Version: p.source.Version} // The Manifest's file and hash are another architecture's.
	}
	if runtime.GOOS == "linux" {
		return b.releaseRequest(p, runtime.GOARCH)
	}
	release := fetch.Helm(p.source.Version, runtime.GOOS, runtime.GOARCH)
	return request{file: artifact.File{Path: "helm"}, Release: release, member: "helm"}, nil
}

func (b *builder) fetchHelm(ctx context.Context) (*helm, error) {
	req, err := b.helmRequest()
	if err != nil {
		return nil, err
	}
	it, err := b.resolveFile(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("helm, to render it: %w", err)
	}
	if it.proof == byNone {
		if b.Zone != fetch.ZoneChina {
			return nil, &problem{kind: "no checksum", detail: "helm is needed to render it, and nothing vouches for " + it.file.Source, fix: "give components.helm.sha256"}
		}
		b.Progress.Printf("warning: running helm from %s, for which no checksum is published; components.helm.sha256 would check it", it.file.Source)
	}
	dir, err := b.scratch()
	if err != nil {
		return nil, err
	}
	h := &helm{dir: dir, binary: filepath.Join(dir, "helm")}
	if err := b.copyItem(ctx, it, func(r io.Reader) error { return writeFile(h.binary, r) }, false); err != nil {
		return nil, fmt.Errorf("helm, to render it: %w", err)
	}
	if path.Ext(it.file.Source) == ".zip" {
		return h, h.unzip(ctx)
	}
	return h, nil
}

// unzip is for Windows. A zip cannot be read as a stream, so unpack has passed it on whole.
func (h *helm) unzip(ctx context.Context) error {
	archive, err := os.Open(h.binary)
	if err != nil {
		return err
	}
	defer archive.Close()
	h.binary += ".exe"
	return extractBinary(ctx, archives.Zip{}, archive, "helm.exe", func(r io.Reader) error { return writeFile(h.binary, r) })
}

func writeFile(path string, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

// run keeps helm from the user's settings, plugins and clusters.
func (h *helm) run(ctx context.Context, stdin []byte, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, helmTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, h.binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HELM_") })
	for _, name := range []string{"HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECONFIG"} {
		cmd.Env = append(cmd.Env, name+"="+filepath.Join(h.dir, name))
	}
	var stderr bytes.Buffer
	cmd.Stdin = bytes.NewReader(stdin)
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot run helm: %w", err)
	}
	output, err := fetch.ReadAtMost(stdout, kubeyaml.MaxSize)
	if err != nil {
		cancel()
		_ = cmd.Wait()
		return nil, fmt.Errorf("helm's output: %w", err)
	}
	if err := cmd.Wait(); err != nil {
		cause, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n\nUse --debug")
		return nil, fmt.Errorf("helm %s: %s", args[0], cmp.Or(strings.TrimPrefix(cause, "Error: "), err.Error()))
	}
	return output, nil
}

// template renders a chart. Values go through standard input, so that they reach neither a command line nor a disk.
func (h *helm) template(ctx context.Context, r rendering) (kubeyaml.Objects, error) {
	chart := filepath.Join(h.dir, "chart.tgz")
	if err := os.WriteFile(chart, r.chart.archive, 0o600); err != nil {
		return nil, err
	}
	args := []string{"template", "--skip-tests", "--values=-", "--namespace=" + cmp.Or(r.req.namespace, "default"), fmt.Sprint("--is-upgrade=", r.isUpgrade)}
	if r.kubernetes != "" {
		args = append(args, "--kube-version="+r.kubernetes)
	}
	for _, api := range r.apis {
		args = append(args, "--api-versions="+api)
	}
	rendered, err := h.run(ctx, r.values, append(args, "--", r.req.owner, chart)...)
	if err != nil {
		return nil, err
	}
	return kubeyaml.Parse(rendered)
}

// pack makes an archive of a chart's directory, by helm's rules for .helmignore and dependencies.
func (h *helm) pack(ctx context.Context, dir string) ([]byte, error) {
	out, err := os.MkdirTemp(h.dir, "")
	if err != nil {
		return nil, err
	}
	if _, err := h.run(ctx, nil, "package", "--destination="+out, "--", dir); err != nil {
		return nil, err
	}
	made, err := os.ReadDir(out)
	if err != nil || len(made) != 1 {
		return nil, cmp.Or(err, errors.New("helm package made no archive"))
	}
	f, err := os.Open(filepath.Join(out, made[0].Name()))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return fetch.ReadAtMost(f, catalog.MaxChartSize)
}
