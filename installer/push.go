package installer

import (
	"context"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/component/runtime"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/session"
	"kkbundle.dev/kkbundle/internal/fault"
)

// PushImages adds the bundle's images to a registry that kkbundle runs on the cluster's hosts.
func PushImages(ctx context.Context, o Options) error {
	return installPart(ctx, o, "push", preflight.RegistryOnly, func(ctx context.Context, s *session.Session) (*cluster.Steps, error) {
		runtime.NoteImageNames(ctx, s.Cluster)
		return pushSteps(ctx, s)
	})
}

func pushSteps(ctx context.Context, s *session.Session) (*cluster.Steps, error) {
	c := s.Cluster
	service, err := loadRunningRegistry(ctx, s)
	if err != nil {
		return nil, err
	}
	l := &cluster.Steps{Lockstep: true}
	l.Add("push", registry.Seeders(c), service.Seed)
	l.Add("registry-copies", registry.Replicas(c), service.Fill)
	return l, nil
}

// loadRunningRegistry is for the operations that fill a registry and do not install one.
func loadRunningRegistry(ctx context.Context, s *session.Session) (*registry.Service, error) {
	for _, h := range s.Cluster.Registry.Hosts {
		if !h.Facts.State.Owns(registry.CAFile) {
			return nil, fault.Unmet.Errorf("%s has no registry yet: 'kkbundle init registry' installs one and pushes the images", h.Name)
		}
	}
	if _, err := s.LoadHarbor(ctx); err != nil {
		return nil, err
	}
	return s.LoadRegistry(ctx)
}
