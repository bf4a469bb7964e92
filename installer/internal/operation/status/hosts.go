package status

import (
	"context"
	"maps"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/registry"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/manifest"
)

// Host is a machine of the Cluster file.
type Host struct {
	Name    string          `json:"name"`
	Address string          `json:"address"`
	Roles   []manifest.Role `json:"roles"`
	Health
	Services []Service `json:"services"`
}

// Service is a systemd unit that the cluster needs, or that kkbundle set up.
type Service struct {
	Name string `json:"name"`
	// State is systemd's word, or "missing".
	State string `json:"state"`
}

func observeHosts(ctx context.Context, c *cluster.Cluster, unreached map[string]string) []Host {
	specs := slices.DeleteFunc(slices.Clone(c.Spec.Hosts), func(h manifest.Host) bool { return len(h.Roles) == 0 })
	return observeEach(ctx, specs, func(ctx context.Context, spec manifest.Host) Host {
		row := Host{Name: spec.NodeName(), Address: spec.Address, Roles: spec.Roles, Health: Health{Result: OK}, Services: []Service{}}
		switch h := c.Host(row.Name); {
		case h == nil:
			row.worsen(Error, unreached[row.Name])
		case h.Facts.State.Cluster == nil:
			row.worsen(Error, "nothing of this cluster is installed on it")
		default:
			needed := neededUnits(c, h)
			units, err := systemd.Show(ctx, h.Conn.Run, Units(c, h)...)
			if err != nil {
				row.worsen(Error, err.Error())
			}
			row.judge(units, needed)
			row.judgeState(c, h)
			if !c.State.Settled && spec.IsNode() {
				row.worsen(Error, "Kubernetes is not installed on it")
			}
		}
		return row
	})
}

// judgeState names the command that a host is waiting for.
func (h *Host) judgeState(c *cluster.Cluster, host *cluster.Host) {
	switch command := c.State.Underway(); {
	case command != "":
		h.worsen(Error, "'kkbundle "+command+"' is unfinished: run that again")
	case host.IsAnother():
		h.worsen(Error, "the host at this address is "+host.Facts.Identity.Name+": correct the Cluster file")
	case host.HasMoved():
		h.worsen(Error, host.Moved()+": run 'kkbundle move'")
	case host.LostAddress().IsValid():
		h.worsen(Error, "it no longer has the address "+host.LostAddress().String()+": if it has moved, put the new one into the Cluster file, and run 'kkbundle move'")
	case c.IsStale(host):
		h.worsen(Error, "its member of etcd missed a restore: 'kkbundle install' replaces it")
	}
}

func (h *Host) judge(units map[string]systemd.Status, needed []string) {
	for _, name := range slices.Sorted(maps.Keys(units)) {
		unit := units[name]
		needs := slices.Contains(needed, name)
		if !unit.Exists {
			unit.State = "missing"
		}
		if !needs && !unit.Enabled { // It was configured in case it runs.
			continue
		}
		h.Services = append(h.Services, Service{name, unit.State})
		switch {
		case unit.Active():
		case needs || unit.State == "failed":
			h.worsen(Error, name+" is "+unit.State)
		default:
			h.worsen(Warning, name+" is "+unit.State)
		}
	}
}

// Units names the units that the cluster needs on a host, and those that kkbundle set up there.
func Units(c *cluster.Cluster, h *cluster.Host) []string {
	units := slices.AppendSeq(neededUnits(c, h), maps.Keys(h.Facts.State.Units))
	slices.Sort(units)
	return slices.Compact(units)
}

func neededUnits(c *cluster.Cluster, h *cluster.Host) (units []string) {
	if c.State.Settled && h.Spec.IsNode() {
		units = []string{kubernetes.KubeletUnit, c.State.Decisions.CRI().Unit}
		if c.State.Decisions.CRIDockerd() {
			units = append(units, "cri-docker.service")
		}
	}
	if slices.Contains(c.EtcdHosts(), h) {
		units = append(units, etcd.Unit)
	}
	if slices.Contains(registry.Replicas(c), h) {
		units = append(units, registry.Unit)
	}
	return units
}
