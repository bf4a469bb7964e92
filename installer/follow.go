package installer

import (
	"kkbundle.dev/kkbundle/installer/internal/control"
	"kkbundle.dev/kkbundle/installer/internal/deploy"
	"kkbundle.dev/kkbundle/installer/internal/osconfig"
	"kkbundle.dev/kkbundle/installer/internal/settings"
	"kkbundle.dev/kkbundle/installer/internal/site"
)

// follow returns the steps that make the site's hosts depend on each other alone, so that one which is not among
// them can go: hosts files, balancers, etcd's endpoints and the certificates' names. It needs no bundle, and applies no other setting.
func (r *run) follow() steps {
	s := r.site
	set := settings.OfHosts(control.New(s))
	return steps{
		s.Step(step{Name: "hosts"}, s.Hosts, osconfig.Hosts(s)),
		s.Step(step{Name: "balancer"}, set.Order(), deploy.ForBalancers(s).Rebalance),
		s.Step(step{Name: "settings"}, set.Order(), set.Node),
		s.Step(step{Name: "cluster-settings", Needs: names{"hosts", "balancer", "settings"}}, []*site.Host{s.Lead}, set.Shared),
	}
}
