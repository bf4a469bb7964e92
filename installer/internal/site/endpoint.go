package site

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The balancers that kkbundle installs.
const (
	HAProxy = "haproxy"
	KubeVIP = "kube-vip"
)

// Endpoint is the name and port by which nodes reach the API servers.
func (s *Site) Endpoint() string {
	return net.JoinHostPort(s.Spec.ControlPlaneEndpoint.Domain, strconv.Itoa(s.Spec.ControlPlaneEndpoint.Port))
}

// Balancer is HAProxy, KubeVIP or "".
func (s *Site) Balancer() string { return s.Spec.ControlPlaneEndpoint.InternalLoadbalancer }

// SharedAddress is the address of an outside balancer or of kube-vip, if the file gives one.
func (s *Site) SharedAddress() (netip.Addr, bool) {
	addr, err := netip.ParseAddr(s.Spec.ControlPlaneEndpoint.Address)
	return addr, err == nil && !addr.IsLoopback()
}

// EndpointAddress is what the endpoint's name must resolve to on a host. It reports false if the site's DNS sees to that.
func (s *Site) EndpointAddress(h *Host) (netip.Addr, bool) {
	if addr, ok := s.SharedAddress(); ok {
		return addr, true
	}
	if s.Balancer() != HAProxy && s.Spec.ControlPlaneEndpoint.ExternalDNS {
		return netip.Addr{}, false
	}
	// A control plane uses its own API server, and a worker its own haproxy,
	// but neither runs before the host has joined.
	if (h.IsControlPlane() || s.Balancer() == HAProxy) && h.Joined() || h == s.Lead {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), true
	}
	if founder := s.Host(s.Record.Founder); founder != nil && founder.Joined() && s.Balancer() != HAProxy {
		return founder.IP(), true
	}
	return s.Lead.IP(), true
}

// ListedAddress returns the address that dns.nodeEtcHosts gives a name.
func (s *Site) ListedAddress(name string) (string, bool) {
	for line := range strings.Lines(s.Spec.DNS.NodeEtcHosts) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains(fields[1:], name) {
			return fields[0], true
		}
	}
	return "", false
}
