package move

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/pki"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/internal/remote"
)

// originals is where a host keeps its files from before a move, until that has succeeded.
const originals = string(state.OnHost) + "/before-move"

// withAddresses returns the patterns of the files that may have addresses of the cluster, and that only a bundle could write anew.
func withAddresses(h *cluster.Host) []string {
	return append([]string{
		cluster.StaticPods + "/etcd.yaml", cluster.StaticPods + "/kube-apiserver.yaml", cluster.StaticPods + "/kube-controller-manager.yaml", cluster.StaticPods + "/kube-scheduler.yaml",
		cluster.KubeDir + "/admin.conf", cluster.KubeDir + "/super-admin.conf", cluster.KubeDir + "/*kubelet.conf", cluster.KubeDir + "/controller-manager.conf", cluster.KubeDir + "/scheduler.conf",
		kubeadm.ConfigPath, kubeadm.KubeletDropInPath, kubeadm.FlagsPath, kubernetes.KubeletConfig, etcd.EnvFile,
		cluster.ConfigDir + "/etcd-backup.json", cluster.ConfigDir + "/*.service.env",
	}, kubernetes.KubeconfigCopies(h)...)
}

var addressPattern = regexp.MustCompile(`\b\d+(\.\d+){3}\b|\b[0-9a-f]{1,4}(:[0-9a-f]{0,4}){2,7}`)

// readdressed replaces addresses in one pass, so that two hosts can change places.
func readdressed(text []byte, changes []state.Readdress) []byte {
	return addressPattern.ReplaceAllFunc(text, func(word []byte) []byte {
		address, _ := netip.ParseAddr(string(word))
		if i := slices.IndexFunc(changes, func(c state.Readdress) bool { return c.From == address }); i >= 0 {
			return []byte(changes[i].To.String())
		}
		return word
	})
}

// A rewrite always starts from the originals: doing it twice over would undo a change of places.
type rewrite struct {
	Patterns  []string
	Changes   []state.Readdress
	Originals string
	// Write is unset in a plan.
	Write bool
}

var rewriteProc = remote.NewProc("move.rewrite", func(_ context.Context, r rewrite, _ io.Reader) ([]string, error) { return r.do() })

// do returns the files that have an old address.
func (r rewrite) do() (changed []string, _ error) {
	for _, pattern := range r.Patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			differs, err := r.file(path)
			if err != nil {
				return nil, err
			}
			if differs {
				changed = append(changed, path)
			}
		}
	}
	return changed, nil
}

func (r rewrite) file(path string) (differs bool, _ error) {
	original := filepath.Join(r.Originals, path)
	old, err := os.ReadFile(original)
	if errors.Is(err, fs.ErrNotExist) {
		old, err = os.ReadFile(path)
	}
	text := readdressed(old, r.Changes)
	if differs = !bytes.Equal(old, text); err != nil || !differs || !r.Write {
		return differs, err
	}
	if err := os.MkdirAll(filepath.Dir(original), 0o700); err != nil {
		return false, err
	}
	if err := atomicfile.Write(original, old, 0o600); err != nil {
		return false, err
	}
	return true, converge.Rewrite(path, text)
}

// Files observes a stopped host's files and certificates. more observes those that components can describe.
func (m Move) Files(more ...cluster.Observer) cluster.Observer {
	return func(ctx context.Context, h *cluster.Host) (work engine.Work, _ error) {
		r := rewrite{Patterns: withAddresses(h), Changes: m.all(), Originals: originals + "/" + m.ID}
		paths, err := rewriteProc.Call(ctx, h.Conn, r)
		if err != nil {
			return nil, err
		}
		if r.Write = true; len(paths) > 0 {
			work = engine.Do(fmt.Sprintf("put the new addresses into %s (the old ones are kept in %s)", progress.Count(len(paths), "file"), originals), func(ctx context.Context) error {
				if err := rewriteProc.Do(ctx, h.Conn, r); err != nil {
					return err
				}
				return systemd.Control(ctx, h.Conn.Run, "daemon-reload")
			})
			work[0].Details = paths
		}
		rest, err := cluster.Sequence(append(more, m.apiCertificate, m.memberCertificates(false))...)(ctx, h)
		work = append(work, rest...)
		work.Add("record that the host has its new files", func(ctx context.Context) error { return m.record(ctx, filesDone, h) })
		return work, err
	}
}

// Tidy returns the observer that removes the originals.
func Tidy() cluster.Observer {
	return cluster.Always("remove the files from before the move", func(ctx context.Context, h *cluster.Host) error {
		_, err := h.Conn.Run(ctx, remote.Command{Args: []string{"rm", "-rf", "--", originals}})
		return err
	})
}

func (m Move) apiCertificate(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	if !h.IsControlPlane() {
		return nil, nil
	}
	return m.rename(ctx, h, kubernetes.PKIDir+"/apiserver.crt", kubernetes.PKIDir+"/ca.crt", kubernetes.PKIDir+"/ca.key", kubeadm.SANs(m.File))
}

// memberCertificates returns the observer of a member's certificates. With both, they are good for its old address too.
func (m Move) memberCertificates(both bool) cluster.Observer {
	return func(ctx context.Context, h *cluster.Host) (work engine.Work, _ error) {
		if !slices.Contains(m.EtcdMembers(), h) {
			return nil, nil
		}
		names := append([]string{h.Name}, strings.Split(cluster.Addresses(h.IPs), ",")...)
		for _, change := range m.Move.Hosts[h.Name] {
			if both {
				names = append(names, change.From.String())
			}
		}
		certs, caCert, caKey := etcd.ServingFiles(m.Cluster, h)
		for _, cert := range certs {
			own, err := m.rename(ctx, h, cert, caCert, caKey, names)
			if err != nil {
				return nil, err
			}
			work = append(work, own...)
		}
		return work, nil
	}
}

// rename observes that a certificate has these names, and no other of the old addresses. Its key stays, so no pair is ever torn.
func (m Move) rename(ctx context.Context, h *cluster.Host, path, caCert, caKey string, wanted []string) (engine.Work, error) {
	files, err := converge.Read(ctx, h.Conn, path, caCert, caKey)
	if err != nil {
		return nil, err
	}
	cert, err := pki.Parse(files[path])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	have := slices.Compact(slices.Sorted(slices.Values(pki.Names(cert))))
	names := slices.DeleteFunc(slices.Clone(have), func(name string) bool {
		return slices.ContainsFunc(m.all(), func(c state.Readdress) bool { return c.From.String() == name })
	})
	if names = slices.Compact(slices.Sorted(slices.Values(append(names, wanted...)))); slices.Equal(names, have) {
		return nil, nil
	}
	ca, err := pki.LoadCA(pki.Pair{Cert: files[caCert], Key: files[caKey]})
	if err != nil {
		return nil, engine.Explain(fmt.Errorf("%s and %s: %w", caCert, caKey, err), nil, "put the CA's key there, or have "+path+" issued for "+strings.Join(names, ", ")+" yourself")
	}
	renamed, err := ca.Rename(cert, names)
	if err != nil {
		return nil, err
	}
	part := state.PartKubernetes
	if strings.HasPrefix(path, cluster.EtcdCertDir) {
		part = state.PartEtcd
	}
	return converge.Observe(ctx, h.Conn, converge.Set{Part: part, Files: []converge.File{{Path: path, Content: renamed, Why: "the new addresses"}}})
}
