package kubernetes

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/remote"
)

// The configuration of an init or a join holds a token, so it lives in memory, and only while kubeadm runs.
const transientConfig = "/run/kkbundle-kubeadm.yaml"

type invocation struct {
	Args   []string
	Config []byte
	// Remove lists files that would make kubeadm skip work that must be done again.
	Remove []string
}

var kubeadmProc = remote.NewProc("control.kubeadm", func(ctx context.Context, in invocation, _ io.Reader) (_ struct{}, err error) {
	for _, path := range append(in.Remove, tornFiles("")...) {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return struct{}{}, err
		}
	}
	if err := os.WriteFile(transientConfig, in.Config, 0o600); err != nil {
		return struct{}{}, err
	}
	args := append(append([]string{KubeadmPath}, in.Args...), "--config", transientConfig)
	_, err = remote.Exec(ctx, remote.Command{Args: args, Timeout: 15 * time.Minute, Survive: true})
	if ctx.Err() == nil {
		err = errors.Join(err, os.Remove(transientConfig), syncFiles())
	}
	return struct{}{}, err
})

// kubeadmFiles returns the files that kubeadm and the kubelet write, neither atomically nor durably. On a host, root is "".
func kubeadmFiles(root string) (paths []string) {
	for _, pattern := range []string{
		cluster.KubeDir + "/*.conf", cluster.StaticPods + "/*.yaml", PKIDir + "/*.*", PKIDir + "/etcd/*.*",
		kubeletDir + "/pki/*", KubeletConfig, kubeletDir + "/kubeadm-flags.env",
	} {
		matches, _ := filepath.Glob(root + pattern)
		paths = append(paths, matches...)
	}
	return paths
}

// syncFiles makes kubeadm's work as durable as the record that will say it is done.
func syncFiles() (err error) {
	for _, path := range kubeadmFiles("") {
		if f, missing := os.Open(path); missing == nil {
			err = errors.Join(err, f.Sync(), f.Close())
		}
	}
	return err
}

func isWritten(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// tornFiles lists what a power cut or a full disk left empty, since kubeadm stops at a file that it cannot read.
// Until there is a kubeconfig nothing trusts a key, and one half of a pair goes with the other. https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubeadm/app/phases/certs/certs.go#L156
func tornFiles(root string) (torn []string) {
	trusted := isWritten(root+kubeletConf) || isWritten(root+kube.AdminConf)
	for _, path := range kubeadmFiles(root) {
		if !isWritten(path) {
			torn = append(torn, path)
		}
		if stem, isKey := strings.CutSuffix(path, ".key"); isKey && !trusted {
			public := stem + ".crt"
			if filepath.Base(stem) == "sa" {
				public = stem + ".pub"
			}
			if !isWritten(path) || !isWritten(public) {
				torn = append(torn, path, public)
			}
		}
	}
	return torn
}

// runKubeadm runs kubeadm with a configuration. It tries again only if etcd, a webhook or the host was too slow.
func (c *Component) runKubeadm(ctx context.Context, h *cluster.Host, prepare func() (invocation, error)) error {
	err := engine.Until(ctx, 5*time.Minute, 10*time.Second, func() error {
		in, err := prepare()
		if err == nil {
			_, err = kubeadmProc.Call(ctx, h.Conn, in)
		}
		if command, ok := errors.AsType[*remote.CommandError](err); ok && wasTooSlow(ctx, command.Tail) {
			return err
		}
		return engine.Lasting(err)
	})
	return c.Explain(ctx, h, err)
}

// kubeadmTimeout matches how kubeadm ends its own waits, which are fixed, or settable only from v1.31.
// https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubeadm/app/apis/kubeadm/v1beta4/types.go#L574
var kubeadmTimeout = regexp.MustCompile(`context deadline exceeded|timed out waiting|Client\.Timeout exceeded|TLS handshake timeout`)

func wasTooSlow(ctx context.Context, output string) bool {
	if strings.Contains(output, "etcdserver: ") || strings.Contains(output, "failed calling webhook") {
		return true
	}
	return kubeadmTimeout.MatchString(output) && engine.Busy(ctx)
}

// runWith is runKubeadm for a command whose configuration is the same at each try.
func (c *Component) runWith(ctx context.Context, h *cluster.Host, config []byte, args ...string) error {
	return c.runKubeadm(ctx, h, func() (invocation, error) { return invocation{Args: args, Config: config}, nil })
}

// Explain adds to err the log of the first part of the node that started and does not run, or else the kubelet's.
func (c *Component) Explain(ctx context.Context, h *cluster.Host, err error) error {
	if err == nil {
		return nil
	}
	containers := c.Containers(h)
	for _, name := range StaticPods(c.Cluster, h) {
		if log := containers.Log(ctx, name); len(log) > 0 && !containers.Running(ctx, name) {
			return engine.Explain(err, log, name+" exits with this log: remove the cause, then run the same command again")
		}
	}
	return converge.ExplainUnit(ctx, h.Conn, KubeletUnit, err)
}

// StaticPods names the pods that kubeadm sets up on a host, each before those that need it.
func StaticPods(c *cluster.Cluster, h *cluster.Host) []string {
	if !h.IsControlPlane() {
		return nil
	}
	pods := []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
	if c.State.Decisions.EtcdType == catalog.EtcdKubeadm {
		return append([]string{"etcd"}, pods...)
	}
	return pods
}
