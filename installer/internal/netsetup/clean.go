package netsetup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/state"
	"kkbundle.dev/kkbundle/internal/host"
)

// What Kubernetes, the network plugins and kkbundle name their links and chains.
var (
	linkPrefixes  = []string{BridgeLink, "flannel", "cali", "vxlan.calico", "vxlan-v6.calico", "cilium_", "lxc_health", "kube-ipvs0", "nodelocaldns"}
	chainPrefixes = []string{"KKBUNDLE-", "KUBE-", "CNI-", "FLANNEL-", "cali-", "CILIUM_", "OLD_CILIUM_"}
	firewalls     = []string{"iptables", "ip6tables"}
)

func hasPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// SurveyProc lists the links and firewall chains that a host has before kkbundle changes it.
var SurveyProc = host.NewProc("network.survey", func(ctx context.Context, _ struct{}, _ io.Reader) (state.Before, error) {
	var before state.Before
	links, err := net.Interfaces()
	for _, link := range links {
		before.Links = append(before.Links, link.Name)
	}
	for _, program := range firewalls {
		rules, _ := run(ctx, program+"-save") // It may not be installed yet.
		table := ""
		for line := range strings.Lines(rules) {
			if name, ok := strings.CutPrefix(line, "*"); ok {
				table = strings.TrimSpace(name)
			} else if chain, ok := strings.CutPrefix(line, ":"); ok {
				before.Chains = append(before.Chains, program+"/"+table+"/"+strings.Fields(chain)[0])
			}
		}
	}
	return before, err
})

// Cleanup says what CleanProc removes.
type Cleanup struct {
	Before state.Before
	// Docker also removes Docker's bridge and chains.
	Docker bool
	// Pods are the cluster's ranges, into which a plugin's routing daemon may have left routes.
	Pods []netip.Prefix
}

// CleanProc removes the cluster's routes, links and firewall rules, and leaves all others.
var CleanProc = host.NewProc("network.clean", func(ctx context.Context, c Cleanup, _ io.Reader) (struct{}, error) {
	links, chains := linkPrefixes, chainPrefixes
	if c.Docker {
		links, chains = append(slices.Clone(links), "docker0"), append(slices.Clone(chains), "DOCKER")
	}
	var errs []error
	for _, program := range firewalls {
		saved, err := run(ctx, program+"-save")
		script := removalScript(saved, func(table, chain string) bool {
			return hasPrefix(chain, chains) && !slices.Contains(c.Before.Chains, program+"/"+table+"/"+chain)
		}, c.Docker)
		if err == nil && script != "" {
			_, err = host.Exec(ctx, host.Command{Args: []string{program + "-restore", "--noflush"}, Stdin: []byte(script)})
			errs = append(errs, err)
		}
	}
	present, err := net.Interfaces()
	for _, link := range present {
		if hasPrefix(link.Name, links) && !slices.Contains(c.Before.Links, link.Name) {
			if link.Name == "kube-ipvs0" {
				clearIPVS(ctx, link)
			}
			// Deleting one end of a pair deletes the other.
			if _, err := run(ctx, "ip", "link", "delete", link.Name); err != nil && linkExists(link.Name) {
				errs = append(errs, err)
			}
		}
	}
	// These fail only where there is nothing to flush.
	for _, version := range []string{"-4", "-6"} {
		_, _ = run(ctx, "ip", version, "route", "flush", "proto", routeProtocol)
	}
	for _, pods := range c.Pods {
		table := "ip"
		if pods.Addr().Is6() {
			table = "ip6"
		}
		_, _ = run(ctx, "nft", "delete", "table", table, "kube-proxy")
		_, _ = run(ctx, "ip", family(pods), "route", "flush", "root", pods.String())
	}
	return struct{}{}, errors.Join(append(errs, err)...)
})

func linkExists(name string) bool {
	_, err := os.Stat("/sys/class/net/" + name)
	return err == nil
}

// clearIPVS removes the virtual servers on the addresses that kube-proxy put on its link.
func clearIPVS(ctx context.Context, link net.Interface) {
	addresses, _ := link.Addrs()
	saved, _ := run(ctx, "ipvsadm", "--save", "--numeric")
	for line := range strings.Lines(saved) {
		if f := strings.Fields(line); len(f) > 2 && f[0] == "-A" {
			server, err := netip.ParseAddrPort(f[2])
			if err == nil && slices.ContainsFunc(addresses, func(a net.Addr) bool { return strings.HasPrefix(a.String(), server.Addr().String()+"/") }) {
				_, _ = run(ctx, "ipvsadm", "-D", f[1], f[2])
			}
		}
	}
}

// removalScript returns the input for iptables-restore --noflush that removes our
// chains and the jumps to them from the saved rules, or "" if there are none.
func removalScript(saved string, ours func(table, chain string) bool, docker bool) string {
	var script, flushes, unhooks, deletes strings.Builder
	table := ""
	for line := range strings.Lines(saved + "\n") {
		fields := strings.Fields(line)
		switch {
		case len(fields) == 0:
		case strings.HasPrefix(line, "*"):
			table = fields[0][1:]
		case strings.HasPrefix(line, ":") && ours(table, fields[0][1:]):
			fmt.Fprintf(&flushes, "%s - [0:0]\n", fields[0])
			fmt.Fprintf(&deletes, "-X %s\n", fields[0][1:])
		case fields[0] == "-A" && !ours(table, fields[1]):
			jump := slices.IndexFunc(fields, func(f string) bool { return f == "-j" || f == "-g" })
			if jump > 0 && jump+1 < len(fields) && ours(table, fields[jump+1]) ||
				docker && slices.Contains(fields, "docker0") || strings.Contains(line, `--comment "cali:`) {
				unhooks.WriteString("-D" + line[2:])
			}
		case fields[0] == "COMMIT":
			if flushes.Len()+unhooks.Len() > 0 {
				fmt.Fprintf(&script, "*%s\n%s%s%sCOMMIT\n", table, flushes.String(), unhooks.String(), deletes.String())
			}
			flushes.Reset()
			unhooks.Reset()
			deletes.Reset()
		}
	}
	return script.String()
}
