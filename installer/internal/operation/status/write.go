package status

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/ui"
	"kkbundle.dev/kkbundle/internal/progress"
)

// WriteJSON writes the report for scripts.
func (r *Report) WriteJSON(w io.Writer) error {
	_, err := w.Write(cluster.JSON(r))
	return err
}

// Write writes the report for people.
func (r *Report) Write(w io.Writer, s ui.Screen) {
	var lines []string
	table := func(rows []ui.Row, headings ...string) {
		if len(rows) > 0 {
			lines = append(append(lines, s.Table(headings, rows)...), "")
		}
	}
	table(r.hostRows(), "HOST", "ADDRESS", "RUNNING")
	table(r.nodeRows(), "NODE", "VERSION", "RUNTIME")
	table(r.etcdRows(), "ETCD ("+r.Etcd.Type+")", "ENDPOINT", "DETAIL")
	var registries []ui.Row
	for _, registry := range r.Registries {
		registries = append(registries, tableRow(registry.Health, registry.Address, registry.Type, registry.Host))
	}
	table(registries, "REGISTRY", "TYPE", "HOST")
	var addons []ui.Row
	for _, addon := range r.Addons {
		addons = append(addons, tableRow(addon.Health, addon.Name))
	}
	table(addons, "ADDON")
	table(r.backupRows(), "BACKUP ON", "NEWEST")
	table(r.certificateRows(), "CERTIFICATES", "DAYS LEFT", "FIRST TO EXPIRE")
	if r.onlyAddons {
		ui.Print(w, append(lines, r.addonsVerdict()...))
		return
	}
	if r.Healthy {
		verdict := "cluster " + r.Cluster + " is healthy"
		if warnings := r.Count(Warning); warnings > 0 {
			verdict += ", with " + progress.Count(warnings, "warning")
		}
		if len(r.Unchecked) > 0 {
			verdict += ", as far as this host can see"
		}
		lines = append(lines, verdict)
	}
	ui.Print(w, append(lines, uncheckedLines(s, r.Unchecked)...))
}

func (r *Report) addonsVerdict() (lines []string) {
	if len(r.Addons) == 0 {
		lines = append(lines, "kkbundle has no addon on record in "+r.Cluster)
	} else if r.Healthy {
		lines = append(lines, "the addons of "+r.Cluster+" are healthy")
	}
	return append(lines, "not checked with --kubeconfig: "+r.Unchecked[0])
}

func uncheckedLines(s ui.Screen, unchecked []string) (lines []string) {
	const prefix = "not checked without -f: "
	for _, what := range unchecked {
		lines = append(lines, s.Wrap(prefix, len(prefix), what)...)
	}
	return lines
}

func tableRow(h Health, cells ...string) ui.Row {
	return ui.Row{Verdict: string(h.Result), Cells: cells, Below: h.Problem}
}

func (r *Report) hostRows() (rows []ui.Row) {
	running := func(h Host) string {
		return strings.Join(ui.Distinct(h.Services, func(service Service) string {
			if service.State != "active" {
				return ""
			}
			return strings.TrimSuffix(service.Name, ".service")
		}), ", ")
	}
	for _, alike := range ui.Group(r.Hosts, func(h Host) string {
		if len(r.Hosts) <= ui.ManyHosts {
			return h.Name
		}
		return fmt.Sprint(h.Result, ui.General(h.Problem, h.Name, h.Address), running(h))
	}) {
		h := alike[0]
		if len(alike) > 1 {
			h.Problem = ui.General(h.Problem, h.Name, h.Address)
			h.Address = progress.Count(len(alike), "host")
		}
		rows = append(rows, tableRow(h.Health, ui.HostList(ui.Distinct(alike, func(h Host) string { return h.Name })), h.Address, orDash(running(h))))
	}
	return rows
}

func (r *Report) nodeRows() (rows []ui.Row) {
	for _, alike := range ui.Group(r.Nodes, func(n Node) Node { n.Name = ""; return n }) {
		n := alike[0]
		rows = append(rows, tableRow(n.Health, ui.HostList(ui.Distinct(alike, func(n Node) string { return n.Name })), orDash(n.Version), orDash(n.Runtime)))
	}
	return rows
}

func (r *Report) etcdRows() (rows []ui.Row) {
	for _, m := range r.Etcd.Members {
		detail := m.Version
		if m.DBBytes > 0 {
			detail += ", " + progress.Size(m.DBBytes)
		}
		if m.Leader {
			detail += ", leader"
		} else if m.Learner {
			detail += ", learner"
		}
		rows = append(rows, tableRow(m.Health, orDash(m.Name), m.Endpoint, orDash(detail)))
	}
	return rows
}

func (r *Report) backupRows() (rows []ui.Row) {
	for _, b := range r.Backups {
		taken := "-"
		if !b.Taken.IsZero() {
			taken = b.Taken.Format("2006-01-02 15:04 MST")
		}
		rows = append(rows, tableRow(b.Health, b.Host, taken))
	}
	return rows
}

// certificateRows has a row for each part and verdict, which names the certificate that ends first.
func (r *Report) certificateRows() (rows []ui.Row) {
	kind := func(c Certificate) string {
		if c.IsCA {
			return "CAs"
		}
		return c.Part
	}
	groups := ui.Group(r.Certificates, func(c Certificate) string { return fmt.Sprint(kind(c), c.Health) })
	earliest := func(alike []Certificate) Certificate {
		return slices.MinFunc(alike, func(a, b Certificate) int { return a.Expires.Compare(b.Expires) })
	}
	slices.SortStableFunc(groups, func(a, b []Certificate) int { return cmp.Compare(earliest(a).DaysLeft, earliest(b).DaysLeft) })
	for _, alike := range groups {
		c := earliest(alike)
		if c.Result != OK {
			c.Problem += " (" + strings.Join(ui.Distinct(alike, func(c Certificate) string { return path.Base(c.File) }), ", ") +
				" on " + ui.HostList(ui.Distinct(alike, func(c Certificate) string { return c.Host })) + ")"
		}
		rows = append(rows, tableRow(c.Health, fmt.Sprintf("%s (%d)", kind(c), len(alike)), c.days(), path.Base(c.File)+" on "+c.Host))
	}
	return rows
}
