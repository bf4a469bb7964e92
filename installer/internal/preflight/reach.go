package preflight

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/component/firewall"
)

// fanOut is how many of a port's servers each client tries. It keeps the work linear in the number of hosts.
const fanOut = 3

// A path is one host's way to another's port.
type path struct {
	from, to *subject
	port     firewall.Port
}

func (p path) door() door {
	return door{p.port.Protocol, netip.AddrPortFrom(p.to.IP(), uint16(p.port.Number))}
}

// established reports whether a host has been working in the cluster, at this address.
func (h *subject) established() bool {
	servesAlready := !h.Spec.IsNode() && len(h.ports) > 0 && !slices.ContainsFunc(h.ports, func(p firewall.Port) bool { return !h.started(p) })
	return (h.Joined() || servesAlready) && !h.HasMoved()
}

// paths chooses what to try: for each port, every client and every server at least once.
func (c *checker) paths() (paths []path) {
	var kinds []firewall.Port
	servers := map[string][]*subject{}
	for _, h := range c.subjects {
		// The security step opens a firewall, and the address check reports an address that the host lacks.
		if _, _, has := h.Facts.Network.LinkOf(h.IP()); !has || firewall.Opens(c.Cluster, h.Host) {
			continue
		}
		for _, p := range h.ports {
			if key := p.String(); len(p.From) > 0 {
				if servers[key] = append(servers[key], h); len(servers[key]) == 1 {
					kinds = append(kinds, p)
				}
			}
		}
	}
	for _, port := range kinds {
		to := servers[port.String()]
		from := c.where(func(h *subject) bool { return port.UsedBy(h.Spec) })
		chosen := map[[2]*subject]bool{}
		for i := 0; len(from) > 0 && i < max(len(from), len(to))*fanOut; i++ {
			client := from[i/fanOut%len(from)]
			server := to[(i/fanOut+i%fanOut)%len(to)]
			isUntried := !client.established() || !server.established()
			if pair := [2]*subject{client, server}; client != server && !chosen[pair] && isUntried {
				chosen[pair] = true
				paths = append(paths, path{client, server, port})
			}
		}
	}
	return paths
}

// reach tries the paths, with stand-ins for the services that are not installed yet.
func (c *checker) reach(ctx context.Context) {
	paths := c.paths()
	open := c.openDoors(ctx, paths)
	defer c.each(c.subjects, func(h *subject) {
		if slices.ContainsFunc(paths, func(p path) bool { return p.to == h }) {
			_, _ = releaseProc.Call(ctx, h.Conn, struct{}{}) // They close with the connection too.
		}
	})
	c.each(c.subjects, func(h *subject) {
		own := slices.DeleteFunc(slices.Clone(paths), func(p path) bool { return p.from != h || !open[p.door()] })
		if len(own) == 0 {
			return
		}
		doors := make([]door, len(own))
		for i, p := range own {
			doors[i] = p.door()
		}
		causes, err := knockProc.Call(ctx, h.Conn, doors)
		if err != nil {
			c.add(Unreachable(h.Name, err))
			return
		}
		c.blocked(own, causes)
	})
}

// openDoors starts the stand-ins, and returns the doors at which something answers.
func (c *checker) openDoors(ctx context.Context, paths []path) map[door]bool {
	open := map[door]bool{}
	c.each(c.subjects, func(h *subject) {
		var answering, wanted []door
		for _, p := range paths {
			if p.to != h || slices.Contains(wanted, p.door()) {
				continue
			}
			// A service of ours that is just restarting must find its port free.
			l, taken := h.holder(p.port)
			isAtAddress := l.Address.Addr().IsUnspecified() || l.Address.Addr() == h.IP()
			facesPeers := isAtAddress || p.port.Unit != ""
			isStranded := h.HasMoved() && p.port.Protocol == "tcp" && !isAtAddress // Its service is still set up for the old address.
			if !taken && !h.started(p.port) || isStranded {
				wanted = append(wanted, p.door())
			} else if taken && h.started(p.port) && p.port.Protocol == "tcp" && facesPeers {
				answering = append(answering, p.door())
			}
		}
		if len(wanted) > 0 {
			opened, _ := listenProc.Call(ctx, h.Conn, wanted) // What could not be opened is not tried.
			answering = append(answering, opened...)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, d := range answering {
			open[d] = true
		}
	})
	return open
}

// blocked reports one client's failures, a finding for each server. A cause is empty if its path worked.
func (c *checker) blocked(paths []path, causes []string) {
	for _, server := range c.subjects {
		var closed []string
		severity := Warning
		cause := "" // A filter may pass a tunnel's packets and still drop the answer to a UDP probe.
		for i, p := range paths {
			if p.to != server || causes[i] == "" {
				continue
			}
			closed = append(closed, p.port.String()+" ("+p.port.Purpose+")")
			cause = causes[i]
			if p.port.Protocol == "tcp" {
				severity = Error
			}
		}
		if len(closed) > 0 {
			c.report(severity, checkReach, paths[0].from, "let that through the firewalls on and between the two hosts, or correct their internalAddress",
				"it cannot reach %s (%s) on %s: %s", server.Name, server.IP(), strings.Join(closed, ", "), cause)
		}
	}
}
