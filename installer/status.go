package installer

import (
	"context"
	"fmt"

	"kkbundle.dev/kkbundle/installer/internal/operation/status"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/installer/internal/ui"
	"kkbundle.dev/kkbundle/internal/progress"
)

// Status shows the health of the hosts, nodes, etcd, registry, addons and certificates, and returns an
// error if any is unhealthy. It needs no bundle, takes no lock and changes nothing.
func Status(ctx context.Context, o Options) error {
	look := observe
	if o.Kubeconfig != nil {
		look = observeAddons
	}
	s, report, err := look(ctx, o, session.Status)
	if err != nil {
		return err
	}
	defer s.Close()
	if o.JSON {
		err = report.WriteJSON(o.Stdout)
	} else {
		report.Write(o.Stdout, ui.ScreenOf(o.Stdout))
	}
	switch failed := report.Count(status.Error); {
	case err != nil || report.Healthy:
		return err
	case o.Kubeconfig != nil:
		return fmt.Errorf("the addons of %s are not healthy: %s", report.Cluster, progress.Count(failed, "error"))
	case failed == 0:
		return fmt.Errorf("nothing is wrong on this host, but it cannot see whether cluster %s is healthy: run this on a control plane, or give -f", report.Cluster)
	default:
		return fmt.Errorf("cluster %s is not healthy: %s\n'kkbundle install' repairs what has drifted; 'kkbundle diagnose' gathers logs",
			report.Cluster, progress.Count(failed, "error"))
	}
}

// observe starts a run that only looks, with whichever hosts can be reached.
func observe(ctx context.Context, o Options, name string) (*session.Session, *status.Report, error) {
	o.DryRun = true
	o.LogFile = ""
	s, err := session.Start(ctx, o, name)
	if err != nil {
		return nil, nil, err
	}
	absent, err := s.Inspect(ctx)
	if err != nil {
		s.Close()
		return nil, nil, err
	}
	report := status.Observe(ctx, s.Cluster, absent)
	if err := s.Interrupted(ctx); err != nil {
		s.Close()
		return nil, nil, err
	}
	report.Redact(s.Log.Redact)
	return s, report, nil
}

// observeAddons is observe for a cluster that is reached by a kubeconfig.
func observeAddons(ctx context.Context, o Options, name string) (*session.Session, *status.Report, error) {
	s, err := session.StartDirect(ctx, o, name)
	if err != nil {
		return nil, nil, err
	}
	report := status.ObserveAddons(ctx, s.Cluster)
	report.Redact(s.Log.Redact)
	return s, report, nil
}
