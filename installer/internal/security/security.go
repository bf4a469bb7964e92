// Package security makes room for a cluster in SELinux, firewalld, ufw and
// NetworkManager, each by the narrowest change that works. None is turned off.
package security

import "kkbundle.dev/kkbundle/installer/internal/site"

// Opens reports whether a host has a firewall in which the cluster's ports will be opened.
func Opens(s *site.Site, h *site.Host) bool {
	return !s.Spec.System.SkipConfigureOS && (h.Facts.UFW || h.Facts.Units["firewalld.service"].Active())
}
