package status

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/internal/catalog"
)

// Etcd is the cluster's store.
type Etcd struct {
	Type    string   `json:"type,omitempty"`
	Members []Member `json:"members"`
}

// Member is an etcd member of the Cluster file, or one that the others know of.
type Member struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Health
	Version string `json:"version,omitempty"`
	Leader  bool   `json:"leader"`
	Learner bool   `json:"learner,omitempty"`
	DBBytes int64  `json:"dbBytes,omitempty"`
}

type etcdAnswer struct {
	Member Member
	etcd.Report
}

func observeMembers(ctx context.Context, c *cluster.Cluster) []Member {
	admin := etcd.AdminOf(c)
	ask := func(ctx context.Context, expected etcd.Expected) etcdAnswer {
		r, err := admin.Probe(ctx, expected)
		m := Member{Name: expected.Host, Endpoint: expected.Endpoint, Health: healthOf(err), Version: r.Version, Leader: r.Leader, Learner: r.Learner, DBBytes: r.DBBytes}
		if i := slices.IndexFunc(r.Peers, func(p etcd.Peer) bool { return p.ID == r.ID }); i >= 0 && m.Name == "" {
			m.Name = r.Peers[i].Name
		}
		return etcdAnswer{m, r}
	}
	answers := observeEach(ctx, admin.Expected(), ask)
	if here(c) != nil && len(answers) == 1 { // With no file, this host's member says who the others are.
		var others []etcd.Expected
		for _, peer := range answers[0].Peers {
			if peer.ID != answers[0].ID && len(peer.ClientURLs) > 0 {
				others = append(others, etcd.Expected{Host: strings.ToLower(strings.TrimPrefix(peer.Name, "etcd-")), Endpoint: peer.ClientURLs[0]})
			}
		}
		answers = append(answers, observeEach(ctx, others, ask)...)
	}
	return withStrangers(answers, c.State.Decisions.EtcdType == catalog.EtcdExternal)
}

// withStrangers lists the members that were asked, and those that only etcd knows: they count towards its quorum.
func withStrangers(answers []etcdAnswer, external bool) (list []Member) {
	var peers []etcd.Peer
	for _, a := range answers {
		list = append(list, a.Member)
		if peers == nil {
			peers = a.Peers
		}
	}
	for _, peer := range peers {
		asked := slices.ContainsFunc(answers, func(a etcdAnswer) bool {
			return a.ID == peer.ID || slices.ContainsFunc(peer.PeerURLs, func(u string) bool { return hostOf(u) == hostOf(a.Member.Endpoint) })
		})
		if !asked && !external {
			list = append(list, Member{Name: peer.Name, Endpoint: strings.Join(peer.PeerURLs, ","), Health: Health{Warning, "it is a member, but not in the Cluster file"}})
		}
	}
	return list
}

func hostOf(address string) string {
	if u, err := url.Parse(address); err == nil {
		return u.Hostname()
	}
	return address
}

// Backup is the newest scheduled backup on one host.
type Backup struct {
	Host string `json:"host"`
	// Taken is zero if there is none.
	Taken time.Time `json:"taken,omitzero"`
	Health
}

func observeBackups(ctx context.Context, c *cluster.Cluster) []Backup {
	installed := slices.DeleteFunc(backup.Hosts(c), func(h *cluster.Host) bool { return h.Facts.State.Cluster == nil })
	return observeEach(ctx, installed, func(ctx context.Context, h *cluster.Host) Backup {
		taken, stale, err := backup.Newest(ctx, c, h)
		row := Backup{h.Name, taken, healthOf(err)}
		switch {
		case err != nil:
		case taken.IsZero():
			row.worsen(Warning, "there is none in "+c.Spec.Etcd.BackupDir+": 'kkbundle install' takes one")
		case stale:
			row.worsen(Warning, "it is stale: see journalctl -u "+backup.Unit)
		}
		return row
	})
}

// Registry is one replica of the cluster's registry.
type Registry struct {
	Address string `json:"address"`
	// Type is "embedded", "harbor" or "existing".
	Type string `json:"type"`
	// Host runs it or, for an existing one and with no Cluster file, may be only where it was asked from.
	Host string `json:"host"`
	Health
}

var (
	registryTypes = map[cluster.RegistryKind]string{cluster.Embedded: "embedded", cluster.Harbor: "harbor", cluster.Existing: "existing"}
	errUnreached  = errors.New("its host cannot be reached")
)

// observeRegistries needs the registry's CA and credential to have been loaded.
func observeRegistries(ctx context.Context, c *cluster.Cluster) []Registry {
	switch h := here(c); {
	case h != nil && c.State.Registry == "": // Its name is recorded only once Kubernetes is installed.
		return nil
	case h != nil && c.Registry.Kind == cluster.Existing:
		return []Registry{observeRegistryElsewhere(ctx, c, h)}
	}
	names := c.State.RegistryHosts
	if c.Registry.Kind == cluster.Existing {
		names = cluster.Names(append(c.Nodes(), c.Hosts...))[:1]
	}
	return observeEach(ctx, names, func(ctx context.Context, name string) Registry {
		behind := false
		err := errUnreached
		if h := c.Host(name); h != nil && c.Registry.Kind == cluster.Embedded {
			behind, err = registry.Behind(ctx, c, h)
		} else if h != nil {
			err = registry.Probe(ctx, c, h)
		}
		r := Registry{Address: c.Registry.Address(), Type: registryTypes[c.Registry.Kind], Host: name, Health: healthOf(err)}
		if behind {
			r.worsen(Warning, "it lacks images that another replica has; if that lasts, see journalctl -u "+registry.Unit)
		}
		return r
	})
}

// Addon is an addon's chart or YAML, local storage, Node Feature Discovery or KubeSphere.
type Addon struct {
	Name string `json:"name"`
	Health
}

// observeAddons lists none if no API server works, which the nodes' rows say.
func observeAddons(ctx context.Context, c *cluster.Cluster) []Addon {
	if !c.Up() {
		return nil
	}
	listing, cancel := context.WithTimeout(ctx, questionLimit)
	defer cancel()
	installed, err := addons.ListInstalled(listing, c)
	if err != nil {
		return []Addon{{"-", healthOf(err)}}
	}
	return observeEach(ctx, installed, func(ctx context.Context, one addons.Installed) Addon {
		serious, err := one.Check(ctx)
		row := Addon{one.Name, healthOf(err)}
		if err != nil && !serious {
			row.Result = Warning
		}
		return row
	})
}
