// Package installer installs a Kubernetes cluster from a bundle, and looks after it.
//
// Every operation observes the hosts, shows a plan, and changes only what
// differs, so installing, resuming, repairing and adding nodes are all Install.
// Nothing here goes online.
package installer

import (
	"cmp"
	"context"
	"fmt"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/internal/atomicfile"
	"kkbundle.dev/kkbundle/internal/progress"
)

// Options are what every operation takes.
type Options = session.Options

// handOver executes steps that end in a whole cluster, and hands that to the operator.
func handOver(ctx context.Context, s *session.Session, kubeconfigOut string, list func() (*cluster.Steps, error)) error {
	err := s.Execute(ctx, list)
	// A worker that failed leaves a cluster that works, and that the operator will want to look at.
	if s.Cluster.Up() && s.Proceeded() && ctx.Err() == nil {
		err = cmp.Or(err, saveKubeconfig(ctx, s, kubeconfigOut))
	}
	if err == nil && s.Proceeded() {
		sayReady(s)
	}
	return err
}

func sayReady(s *session.Session) {
	c := s.Cluster
	s.Sayf("cluster %s is ready: Kubernetes %s on %s", c.State.Name, c.State.Decisions.KubernetesVersion, progress.Count(len(c.Nodes()), "node"))
}

func saveKubeconfig(ctx context.Context, s *session.Session, path string) error {
	path = cmp.Or(path, "kubeconfig-"+s.Cluster.State.Name)
	kubeconfig, err := kubernetes.OperatorKubeconfig(ctx, s.Cluster)
	if err == nil {
		err = atomicfile.Write(path, kubeconfig, 0o600)
	}
	if err != nil {
		return fmt.Errorf("saving the kubeconfig: %w; run again with another --kubeconfig-out", err)
	}
	s.Sayf("the administrator's kubeconfig is %s", path)
	return nil
}

func installPart(ctx context.Context, o Options, name string, scope preflight.Scope, list func(context.Context, *session.Session) (*cluster.Steps, error)) error {
	s, err := session.Start(ctx, o, name)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.Decide(ctx, scope, session.Choices{}); err != nil {
		return err
	}
	return s.Execute(ctx, func() (*cluster.Steps, error) { return list(ctx, s) })
}

// Kubeconfig names a cluster that this machine reaches without SSH.
type Kubeconfig = kube.Kubeconfig

// OpenKubeconfig returns the client of that cluster's API server.
func OpenKubeconfig(ctx context.Context, k Kubeconfig) (*kube.Direct, error) { return k.Open(ctx) }
