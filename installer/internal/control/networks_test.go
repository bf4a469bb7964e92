package control

import (
	"slices"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/facts"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/manifest"
)

func balancedBy(balancer string) *site.Site {
	c := new(manifest.Cluster)
	c.Spec.ControlPlaneEndpoint.InternalLoadbalancer = balancer
	return &site.Site{Cluster: c, Spec: &c.Spec}
}

func TestTheRenewalTimerRestartsKubeVIP(t *testing.T) {
	h := &site.Host{Spec: &manifest.Host{Roles: []manifest.Role{manifest.RoleControlPlane}}, Facts: new(facts.Facts)}
	for balancer, want := range map[string]bool{site.KubeVIP: true, site.HAProxy: false} {
		c := Cluster{Site: balancedBy(balancer)}
		if pods := c.renewalOf(h).Pods; slices.Contains(pods, "kube-vip") != want {
			t.Errorf("with %s it restarts %q", balancer, pods)
		}
	}
}

func TestNodesClaimTheFilesOfAMultusThatComesLater(t *testing.T) {
	claimed := slices.ContainsFunc(NodeDirs(balancedBy("")), func(dir converge.Dir) bool {
		return dir.Path == "/etc/cni/net.d" && slices.Contains(dir.Only, "00-multus.conf")
	})
	if !claimed {
		t.Error("delete cluster would leave 00-multus.conf, which stops every pod of the next cluster")
	}
}
