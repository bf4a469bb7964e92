package session

import (
	"cmp"
	"context"
	"errors"
	"runtime"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/manifest"
)

// StartDirect starts a run on the cluster of Options.Kubeconfig. It connects to no host, and needs no Cluster file.
func StartDirect(ctx context.Context, o Options, name string) (*Session, error) {
	return start(o, name, func(s *Session) error { return s.connectDirect(ctx) })
}

func (s *Session) connectDirect(ctx context.Context) (err error) {
	c := s.Cluster
	here := &cluster.Host{Spec: &manifest.Host{}, Conn: remote.Local(ctx), Facts: &facts.Facts{State: state.New()}}
	if runtime.GOOS == "linux" { // A bundle's binaries run nowhere else.
		here.Facts.Arch = runtime.GOARCH
	}
	here.Conn.SetLog("local", s.Log.Write)
	s.aside = append(s.aside, here)
	kubeconfig := *s.Kubeconfig
	kubeconfig.Local = here.Conn
	kubeconfig.Stderr = s.Stderr
	if c.Direct, err = kubeconfig.Open(ctx); err != nil {
		return err
	}
	here.Name = c.Direct.Context
	here.Skew = c.Direct.Skew
	if s.File == nil {
		s.File = &manifest.Cluster{Metadata: manifest.Metadata{Name: here.Name}}
	}
	c.File = s.File
	c.Spec = &s.File.Spec
	c.State.Name = s.File.Metadata.Name
	c.InitNode = here
	c.SetUp()
	if _, err = c.API().Exists(ctx, addons.StatePath("kube-system")); errors.Is(err, kube.ErrForbidden) {
		c.AddonsNamespace = cmp.Or(c.Direct.Namespace, "default")
		if len(c.Spec.Addons) > 0 {
			c.AddonsNamespace = cmp.Or(c.Spec.Addons[0].Namespace, "default")
		}
		_, err = c.API().Exists(ctx, addons.StatePath(c.AddonsNamespace))
	}
	if errors.Is(err, kube.ErrForbidden) {
		return fault.Unmet.Errorf("this kubeconfig's user may read Secrets neither in kube-system nor in %s, and helm and kkbundle keep their state in Secrets: have it made admin of the addons' namespaces", c.AddonsNamespace)
	}
	return err
}
