package installer

import (
	"context"
	"slices"
	"sync"

	"kkbundle.dev/kkbundle/installer/internal/kubeapi"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/settings"
	"kkbundle.dev/kkbundle/installer/internal/site"
)

// heedCluster compares a cluster that runs with its record and with the file's hosts. What runs decides the version.
func (r *run) heedCluster(ctx context.Context) {
	s := r.site
	var nodes []kubeapi.Node
	if s.Up() {
		server, err := s.API().Version(ctx)
		if err == nil {
			nodes, err = s.API().Nodes(ctx)
		}
		if err != nil {
			r.refuse(preflight.CheckDecisions, err, "")
			return
		}
		if !s.Upgrading() {
			r.heedVersion(server, nodes)
		}
	}
	found, errs := make([][]settings.Refusal, len(s.Hosts)), make([]error, len(s.Hosts))
	var wg sync.WaitGroup
	for i, h := range s.Hosts {
		if own := h.Facts.State.Cluster; own != nil && own.ID == s.Record.ID {
			wg.Go(func() { found[i], errs[i] = settings.CheckHost(ctx, h, nodes) })
		}
	}
	wg.Wait()
	for i, err := range errs {
		if err != nil {
			r.found = append(r.found, preflight.Unreachable(s.Hosts[i].Name, err))
		}
	}
	r.refuseAll(slices.Concat(found...)...)
}

func (r *run) heedVersion(server string, nodes []kubeapi.Node) {
	s := r.site
	recorded := &s.Record.Decisions.KubernetesVersion
	listed := slices.DeleteFunc(slices.Clone(nodes), func(n kubeapi.Node) bool { return s.Host(n.Metadata.Name) == nil })
	switch live, refusal := settings.LiveVersion(*recorded, server, listed); {
	case refusal != nil:
		r.refuseAll(*refusal)
	case live != *recorded:
		s.Notef("the cluster was installed with Kubernetes %s, and has been upgraded to %s since", *recorded, live)
		*recorded = live
	}
}

// keepFixed records the settings that cannot change, and refuses those that have.
func (r *run) keepFixed() {
	s := r.site
	if !slices.ContainsFunc(s.Hosts, (*site.Host).Joined) && len(r.unreached) == 0 && !s.Record.Restoring { // A first kubeadm init that failed may be corrected.
		s.Record.Fixed = nil
	}
	var refusals []settings.Refusal
	s.Record.Fixed, refusals = settings.Fix(s, s.Record.Fixed)
	r.refuseAll(refusals...)
}

func (r *run) refuseAll(refusals ...settings.Refusal) {
	for _, f := range refusals {
		r.found = append(r.found, preflight.Finding{Check: preflight.CheckDecisions, Host: f.Host, Severity: preflight.Error, Message: f.Message, Fix: f.Fix})
	}
}
