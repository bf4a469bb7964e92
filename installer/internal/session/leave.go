package session

import (
	"context"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/operation/remove"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/manifest"
)

// PlanRemoval makes the cluster the one that stays when a host has left, and checks that it may leave.
func (s *Session) PlanRemoval(ctx context.Context, name string, all bool, drainer *kube.Drainer) (*remove.Node, *registry.Service, error) {
	rm := s.split(ctx, name)
	c := s.Cluster
	drainer.API = c.API
	rm.Drainer = drainer
	rm.All = all
	service, err := s.LoadRegistry(ctx)
	if err != nil {
		return nil, nil, err
	}
	s.found = append(s.found, rm.Check(ctx)...)
	s.findUnlisted(ctx, name)
	if s.plannable = s.found.Errors() == 0; s.plannable {
		if !rm.Known() && rm.Listed == nil {
			return nil, nil, fault.Invalid.Errorf("neither the Cluster file nor cluster %s has a host named %s; 'kkbundle status' lists them", c.State.Name, name)
		}
		c.State = rm.StateAfter()
	}
	return rm, service, nil
}

// findUnlisted warns of the cluster's hosts that the file lacks, but for those that are leaving.
func (s *Session) findUnlisted(ctx context.Context, leaving ...string) {
	unlisted, partial := remove.Unlisted(ctx, s.Cluster, leaving...)
	s.Cluster.Partial = partial
	s.found = append(s.found, unlisted...)
}

// split makes the cluster the one that stays: without the host that leaves, and without those that are still to join.
func (s *Session) split(ctx context.Context, name string) *remove.Node {
	c := s.Cluster
	rm := &remove.Node{Cluster: c, Name: name, Listed: s.File.Host(name), Leaving: c.Host(name)}
	rm.Replicas = slices.DeleteFunc(slices.Clone(c.State.RegistryHosts), func(holder string) bool {
		h := c.Host(holder)
		wasWiped := h != nil && h.Facts.State.Cluster == nil
		return holder == name || wasWiped
	})
	out := []string{name}
	for _, h := range c.Hosts {
		if s.isNewcomer(h) {
			out = append(out, h.Name)
		}
	}
	out = append(out, c.State.Removed...)
	s.setAside(out...)
	if c.InitNode = nil; len(c.ControlPlanes()) > 0 {
		s.chooseInitNode(ctx)
	}
	for i, f := range s.found {
		if !isDown(f) {
			continue
		}
		s.found[i].Severity = preflight.Warning
		s.found[i].Fix = "when it is back, run 'kkbundle install', which brings its settings up to date"
		if slices.Contains(out, f.Host) {
			s.found[i].Fix = "it is removed without being cleaned; if it comes back, run 'kkbundle delete node " + f.Host + "' again"
		}
	}
	s.unreached = slices.DeleteFunc(s.unreached, func(h *manifest.Host) bool { return slices.Contains(out, h.NodeName()) })
	return rm
}

// setAside takes hosts out of the cluster and of its file. They stay connected, and in the plan's table.
func (s *Session) setAside(out ...string) {
	c := s.Cluster
	isOut := func(h *cluster.Host) bool { return slices.Contains(out, h.Name) }
	for _, h := range c.Hosts {
		if isOut(h) {
			s.aside = append(s.aside, h)
		}
	}
	c.Hosts = slices.DeleteFunc(slices.Clone(c.Hosts), isOut)
	c.Registry.Hosts = slices.DeleteFunc(slices.Clone(c.Registry.Hosts), isOut)
	rest := *c.File
	rest.Spec.Hosts = slices.DeleteFunc(slices.Clone(rest.Spec.Hosts), func(h manifest.Host) bool { return slices.Contains(out, h.NodeName()) })
	c.File = &rest
	c.Spec = &rest.Spec
}

// isDown reports whether a finding is that of a host which does not answer at all.
func isDown(f preflight.Finding) bool {
	return slices.Contains([]remote.Failure{remote.Unreachable, remote.Refused, remote.TimedOut}, remote.Failure(f.Check))
}
