package status

import (
	"context"
	"errors"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/container"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/remote"
)

// hostsAtOnce bounds the memory that gathering takes.
const hostsAtOnce = 4

// configs are the only files that are read, besides logs. No key, kubeconfig, credential or script is among them,
// nor a registry's hosts.toml, nor a static pod of the user's.
var configs = []string{
	"/etc/os-release", "/etc/hosts", "/etc/resolv.conf", "/etc/sysctl.d/*kkbundle*", "/etc/modules-load.d/*kkbundle*", cluster.ConfigDir + "/*.json",
	"/etc/containerd/config.toml", "/etc/docker/daemon.json", "/etc/crictl.yaml", "/etc/etcd.env", "/etc/cni/net.d/*.conf", "/etc/cni/net.d/*.conflist",
	cluster.KubeDir + "/kubeadm-config.yaml", cluster.StaticPods + "/kube-*.yaml", cluster.StaticPods + "/etcd.yaml", cluster.StaticPods + "/haproxy.yaml",
	"/etc/kubekey/haproxy/haproxy.cfg", "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env",
}

func command(name string, args ...string) source { return source{Name: name + ".txt", Args: args} }

// sources lists what to read on a host, the most telling first.
func sources(c *cluster.Cluster, h *cluster.Host) []source {
	list := []source{
		command("disks", "df", "--human-readable", "--local"),
		command("inodes", "df", "--inodes", "--local"),
		command("memory", "cat", "/proc/meminfo", "/proc/loadavg"),
		command("addresses", "ip", "address"),
		command("routes", "ip", "route", "show", "table", "all"),
		command("ports", "ss", "--listening", "--tcp", "--udp", "--numeric", "--processes"),
		command("failed-units", "systemctl", "--failed", "--no-pager"),
	}
	containers, images := container.Client{Runtime: c.State.Decisions.CRI()}.Listings()
	list = append(list, command("containers", containers...), command("images", images...))
	for _, pattern := range configs {
		list = append(list, source{Pattern: pattern})
	}
	journal := []string{"journalctl", "--quiet", "--no-pager", "--output=short-iso", "--lines=2000"}
	units := Units(c, h)
	for _, unit := range units {
		list = append(list, command("journal/"+unit, append(slices.Clone(journal), "--unit="+unit)...))
	}
	if len(units) > 0 {
		list = append(list, command("units", append([]string{"systemctl", "cat", "--no-pager", "--"}, units...)...))
	}
	for _, namespace := range catalog.SystemNamespaces() { // The logs of the users' own containers may hold anything.
		list = append(list, podLogs(namespace))
	}
	return append(list, command("journal/kernel", append(journal, "--dmesg")...), command("iptables", "iptables-save"))
}

// Diagnose adds what the connected hosts and the cluster can tell, and the applications in some namespaces.
// What fails becomes a gap. It returns a remark on each namespace that it did not find.
func Diagnose(ctx context.Context, a *Archive, c *cluster.Cluster, namespaces []string) (remarks []string) {
	budget := min(hostLimit, hostsLimit/max(1, len(c.Hosts)))
	var group errgroup.Group
	group.SetLimit(hostsAtOnce)
	for _, h := range c.Hosts {
		group.Go(func() error {
			dir := "hosts/" + h.Name
			facts := *h.Facts
			facts.State = nil
			a.Add(dir+"/facts.json", cluster.JSON(facts))
			a.Add(dir+"/state.json", cluster.JSON(h.Facts.State))
			collect(ctx, a, h.Conn, dir, sources(c, h), budget)
			return nil
		})
	}
	_ = group.Wait()
	if c.Up() {
		diagnoseCluster(ctx, a, c)
	} else if h := here(c); h != nil && !h.IsControlPlane() {
		a.Gap("cluster", "only a control plane has the credentials to read it")
	} else {
		a.Gap("cluster", "no API server works")
	}
	budget = min(namespaceLimit, namespacesLimit/max(1, len(namespaces)))
	for _, namespace := range namespaces {
		if !c.Up() {
			remarks = append(remarks, "namespace "+namespace+" could not be looked up: only the logs that these hosts have of it are gathered, if any")
			for _, h := range c.Hosts {
				collect(ctx, a, h.Conn, "hosts/"+h.Name, []source{podLogs(namespace)}, budget/len(c.Hosts))
			}
		} else if !diagnoseNamespace(ctx, a, c, namespace, budget) {
			remarks = append(remarks, "there is no namespace "+namespace)
		}
	}
	return remarks
}

func podLogs(namespace string) source {
	return source{Pattern: "/var/log/pods/" + namespace + "_*/*/*.log"}
}

func collect(ctx context.Context, a *Archive, conn *remote.Conn, dir string, sources []source, budget int) {
	// No one entry may crowd out the rest.
	limit := min(entryLimit, budget/8)
	for _, s := range sources {
		what := path.Join(dir, s.Name+s.Pattern)
		s.Limit = limit
		s.Budget = budget
		if budget <= 0 {
			a.Gap(what, overBudget)
			continue
		}
		entries, err := readProc.Call(ctx, conn, s)
		if err != nil {
			if a.Gap(what, err); ctx.Err() != nil || errors.Is(err, remote.ErrDisconnected) {
				return
			}
		}
		for _, e := range entries {
			if budget -= len(e.Content); e.Gap != "" {
				a.Gap(dir+"/"+e.Name, e.Gap)
			} else {
				a.Add(dir+path.Clean("/"+e.Name), e.Content)
			}
		}
	}
}
