// Package noproxy keeps a cluster's own traffic away from a proxy that a host's services are set to use.
package noproxy

import (
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/facts"
	"kkbundle.dev/kkbundle/installer/internal/site"
)

// Extend adds to the set of a unit that has a proxy the files that extend its NO_PROXY. The proxy stays for all else.
func Extend(set *converge.Set, s *site.Site, h *site.Host, unit string) {
	dropIn, variables := site.UnitDir+"/"+unit+".d/"+facts.NoProxyDropIn, site.ConfigDir+"/"+unit+".env"
	theirs, proxied := h.Facts.NoProxy[unit]
	if !proxied {
		set.Absent = append(set.Absent, dropIn, variables)
		return
	}
	list := strings.Join(exceptions(s, h, theirs), ",")
	restart := []string{unit}
	// A file, since systemd lets the host's own EnvironmentFile win over any Environment line.
	set.Files = append(set.Files,
		converge.File{Path: variables, Content: fmt.Appendf(nil, "NO_PROXY=%s\nno_proxy=%[1]s\n", list), Restart: restart},
		converge.File{Path: dropIn, Content: fmt.Appendf(nil, "[Service]\nEnvironmentFile=-%s\n", variables), Restart: restart,
			Why: "the registry and the API are reached without the host's proxy"})
}

// exceptions names no other host, so that a new node restarts nothing here. Network plugins inherit the runtime's variables, and need the ranges.
func exceptions(s *site.Site, h *site.Host, theirs string) (list []string) {
	registry, _ := s.Registry.HostPort()
	all := strings.FieldsFunc(theirs, func(r rune) bool { return r == ',' || r == ' ' || r == '\\' })
	all = append(append(all, "localhost", "127.0.0.1", s.Spec.ControlPlaneEndpoint.Domain, registry), s.Registry.DNSNames()...)
	for _, ip := range h.IPs {
		all = append(all, ip.String())
	}
	for _, cidr := range slices.Concat(s.Spec.Network.ServiceCIDRs(), s.Spec.Network.PodCIDRs()) {
		all = append(all, cidr.String())
	}
	for _, name := range all {
		if !slices.Contains(list, name) {
			list = append(list, name)
		}
	}
	return list
}
