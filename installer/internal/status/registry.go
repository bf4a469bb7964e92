package status

import (
	"context"
	"errors"

	"kkbundle.dev/kkbundle/installer/internal/registrysvc"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/registry"
)

// Registry is one copy of the cluster's registry.
type Registry struct {
	Address string `json:"address"`
	// Type is "embedded", "harbor" or "existing".
	Type string `json:"type"`
	// Host runs it or, for an existing one, is where it was asked from.
	Host string `json:"host"`
	Health
}

var (
	registryTypes = map[site.RegistryKind]string{site.Embedded: "embedded", site.Harbor: "harbor", site.Existing: "existing"}
	errUnreached  = errors.New("its host cannot be reached")
)

// registries needs the registry's CA and credential to have been loaded.
func registries(ctx context.Context, s *site.Site) []Registry {
	names := s.Record.RegistryHosts
	if s.Registry.Kind == site.Existing {
		names = site.Names(append(s.Nodes(), s.Hosts...))[:1]
	}
	return each(ctx, names, func(ctx context.Context, name string) Registry {
		behind, err := false, errUnreached
		if h := s.Host(name); h != nil && s.Registry.Kind == site.Embedded {
			behind, err = registrysvc.Behind(ctx, s, h)
		} else if h != nil {
			err = registry.Probe(ctx, registrysvc.Through(s, h))
		}
		r := Registry{Address: s.Registry.Address(), Type: registryTypes[s.Registry.Kind], Host: name, Health: healthOf(err)}
		if behind {
			r.worsen(Warning, "it lacks images that another copy has; if that lasts, see journalctl -u "+registrysvc.Unit)
		}
		return r
	})
}
