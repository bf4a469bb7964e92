package reconfigure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/render/amend"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/internal/remote"
)

// A draft is one of kubeadm's phases, run in an empty directory that it takes for the root.
type draft struct {
	// Kubeadm is used only if it is of this Minor, such as "v1.34".
	Kubeadm, Minor string
	Phase          []string
	Config         []byte
	// Path names the file to return.
	Path string
}

type drafted struct {
	// Text is empty if the host lacks that kubeadm.
	Text string
	// Unknown are the fields that kubeadm has dropped.
	Unknown []string
}

var draftProc = remote.NewProc("settings.draft", runDraft)

var unknownField = regexp.MustCompile(`unknown field \\?"([^"\\]+)`)

func runDraft(ctx context.Context, d draft, _ io.Reader) (result drafted, _ error) {
	if version, _ := remote.Exec(ctx, remote.Command{Args: []string{d.Kubeadm, "version", "-o", "short"}}); !strings.HasPrefix(version.Text(), d.Minor+".") {
		return result, ctx.Err()
	}
	root, err := os.MkdirTemp("/run", "kkbundle-draft-")
	if err != nil {
		return result, err
	}
	defer os.RemoveAll(root)
	if err := os.WriteFile(root+"/config.yaml", d.Config, 0o600); err != nil {
		return result, err
	}
	// There is no systemctl in that root, so the phase that would restart the kubelet only writes its files.
	args := append(append([]string{d.Kubeadm, "init", "phase"}, d.Phase...), "--config", "/config.yaml", "--rootfs", root)
	out, err := remote.Exec(ctx, remote.Command{Args: args, Timeout: time.Minute})
	if err != nil {
		return result, err
	}
	for _, match := range unknownField.FindAllSubmatch(out.Stderr, -1) {
		result.Unknown = append(result.Unknown, string(match[1]))
	}
	text, err := os.ReadFile(root + d.Path)
	result.Text = string(text)
	return result, err
}

// render has a host's kubeadm write one file aside, with its defaults and in its spelling. It returns nil while the host lacks this release's kubeadm.
func (s *Settings) render(ctx context.Context, h *cluster.Host, path string, open func(kubeyaml.Node) amend.Document, phase ...string) (amend.Values, error) {
	config, err := s.Config(h)
	if err != nil {
		return nil, err
	}
	result, err := draftProc.Call(ctx, h.Conn, draft{kubernetes.KubeadmPath, fmt.Sprintf("v1.%d", s.Traits.Version.Minor), phase, config, path})
	if err != nil || result.Text == "" {
		return nil, engine.Explain(err, nil, "correct the setting that kubeadm names in the Cluster file")
	}
	for _, name := range result.Unknown {
		s.Notef("kubeadm %s knows no field %s in kubeletConfiguration or kubeProxyConfiguration, so it has no effect", s.State.Decisions.KubernetesVersion, name)
	}
	objects, err := kubeyaml.Parse([]byte(result.Text))
	if err != nil || len(objects) == 0 {
		return nil, fmt.Errorf("kubeadm's %s: %w", path, cmp.Or(err, errors.New("it is empty")))
	}
	return open(objects[0]).Values(), nil
}

// renderKubelet asks the init node, once for all nodes.
func (s *Settings) renderKubelet(ctx context.Context) (_ amend.Values, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kubelet == nil {
		s.kubelet, err = s.render(ctx, s.InitNode, kubernetes.KubeletConfig, amend.Fields, "kubelet-start")
	}
	return s.kubelet, err
}

// KubeletFiles returns a node's kubelet's configuration and flags as this release's kubeadm writes them, or none while the host lacks that.
func (s *Settings) KubeletFiles(ctx context.Context, h *cluster.Host) (all []converge.File, _ error) {
	config, err := s.Config(h)
	if err != nil {
		return nil, err
	}
	for _, path := range []string{kubernetes.KubeletConfig, kubeadm.FlagsPath} {
		result, err := draftProc.Call(ctx, h.Conn, draft{kubernetes.KubeadmPath, fmt.Sprintf("v1.%d", s.Traits.Version.Minor), []string{"kubelet-start"}, config, path})
		if err != nil || result.Text == "" {
			return nil, err
		}
		all = append(all, converge.File{Path: path, Content: []byte(result.Text), Restart: []string{kubernetes.KubeletUnit}})
	}
	return all, nil
}
