package registry

import (
	"context"
	"fmt"
	"net"
	"slices"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/registry"
)

// Seeders returns the hosts through which images are pushed: the embedded registry's first replica, each
// that runs Harbor or, for the site's own registry, one that must be able to reach it anyway.
func Seeders(c *cluster.Cluster) []*cluster.Host {
	switch c.Registry.Kind {
	case cluster.Existing:
		return []*cluster.Host{c.InitNode}
	case cluster.Embedded:
		return c.Registry.Hosts[:min(1, len(c.Registry.Hosts))]
	default:
		return c.Registry.Hosts
	}
}

// through returns the registry as it is reached through one of the Seeders, or the replica on a host.
// The operator's machine need not resolve or reach it.
func through(c *cluster.Cluster, h *cluster.Host) registry.Destination {
	d := c.Registry.Destination
	if c.Direct != nil {
		return d
	}
	d.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		name, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		if c.Registry.Kind != cluster.Existing {
			name = h.IP().String()
		} else if ip, listed := c.ListedAddress(name); listed { // While planning, the host's /etc/hosts does not have it yet.
			name = ip
		}
		return h.Conn.Dial(ctx, network, net.JoinHostPort(name, port))
	}
	return d
}

// Probe returns nil if the registry answers through a host, and accepts the cluster's credentials.
func Probe(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	return registry.Probe(ctx, through(c, h))
}

// Lacks returns those of some names in the registry that it has no image for.
func (r *Service) Lacks(ctx context.Context, names []string) ([]string, error) {
	return registry.Lacks(ctx, through(r.Cluster, Seeders(r.Cluster)[0]), names)
}

// Overwritten returns the names that a push would give to other images. With no registry to ask there are none, and Seed says why.
func (r *Service) Overwritten(ctx context.Context) (targets []string) {
	if seeders := Seeders(r.Cluster); len(seeders) > 0 && len(r.Bundle.Index().Images) > 0 {
		targets, _ = registry.Overwritten(ctx, r.Bundle, through(r.Cluster, seeders[0]))
	}
	return targets
}

// Rehearse returns all that is known to stand in the way of a push, such as a layer that a delta counts on.
func (r *Service) Rehearse(ctx context.Context) error {
	for _, h := range Seeders(r.Cluster) {
		if _, err := registry.Push(ctx, r.Bundle, through(r.Cluster, h), registry.PushOptions{DryRun: true}); err != nil {
			return err
		}
	}
	return nil
}

// Seed observes which of the bundle's images the registry lacks.
func (r *Service) Seed(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	if len(r.Bundle.Index().Images) == 0 && r.Direct != nil { // There may be no registry.
		return nil, nil
	}
	destination := through(r.Cluster, h)
	missing, err := registry.Missing(ctx, r.Bundle, destination)
	running := err == nil
	if !running {
		if r.Registry.Kind == cluster.Existing {
			return nil, engine.Explain(err, nil, "correct registry.privateRegistry and its entry in registry.auths, or start that registry")
		}
		// It is not installed or started yet. If that is still so when the time comes, pushing says why.
		for _, image := range r.Bundle.Index().Images {
			missing = append(missing, image.Reference)
		}
	}
	ours := r.Registry.Kind != cluster.Existing
	if len(missing) == 0 {
		if ours && !Holds(h) && len(r.sources(ctx, h)) == 0 {
			return markFilled(h), nil
		}
		return nil, nil
	}
	// What a delta left to its base, a registry that has been seeded before may have. Pushing checks that.
	sends, err := r.entries(missing, running || h.Facts.State.Owns(CAFile) || r.storage != "")
	if err != nil {
		return nil, err
	}
	what := fmt.Sprintf("push %d of the bundle's %d images to %s", len(missing), len(r.Bundle.Index().Images), destination.Registry)
	return engine.Do(what, func(ctx context.Context) error {
		var err error
		// What a peer has need not cross the operator's link. Only a new replica cannot do without it.
		if sources := r.sources(ctx, h); len(sources) > 0 {
			if _, err = r.catchUp(ctx, h, sources, false); Holds(h) {
				err = nil
			}
		}
		if err == nil {
			_, err = registry.Push(ctx, r.Bundle, destination, registry.PushOptions{Only: missing, PublicProjects: r.Registry.Kind == cluster.Harbor})
		}
		switch {
		case err == nil && Holds(h):
			return nil
		case err == nil && ours:
			return recordFilled(ctx, h)
		case r.Registry.Kind == cluster.Embedded:
			return converge.ExplainUnit(ctx, h.Conn, Unit, err)
		}
		return err
	}, sends...), nil
}

// entries returns the bundle's entries that make up some of its images.
func (r *Service) entries(references []string, onlyPresent bool) ([]string, error) {
	var paths []string
	for _, image := range r.Bundle.Index().Images {
		if !slices.Contains(references, image.Reference) {
			continue
		}
		graph, err := r.Bundle.Graph(image)
		if err != nil {
			return nil, err
		}
		for _, blob := range graph.Blobs {
			if digest := blob.Digest.String(); !onlyPresent || r.Bundle.HasBlob(digest) {
				paths = append(paths, artifact.BlobPath(digest))
			}
		}
	}
	return paths, nil
}
