// Package report shows the operator the checks, the plan, the progress and the failures of a run.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
)

// Plan is all that is known before anything is changed.
type Plan struct {
	Cluster string             `json:"cluster"`
	Hosts   []Host             `json:"hosts"`
	Checks  preflight.Findings `json:"checks"`
	Notes   []string           `json:"notes"`
	Steps   []engine.Planned   `json:"plan"`
}

// Host is one host of a Plan.
type Host struct {
	Name    string   `json:"name"`
	Address string   `json:"address"`
	Roles   []string `json:"roles"`
	System  string   `json:"system,omitempty"`
}

// WriteJSON writes the plan for scripts.
func (p Plan) WriteJSON(w io.Writer) error {
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	return out.Encode(p)
}

// Write writes the plan for people. Hosts with the same changes share a block.
func (p Plan) Write(w io.Writer) {
	for _, h := range p.Hosts {
		fmt.Fprintf(w, "%s  %s  %s  %s\n", h.Name, h.Address, strings.Join(h.Roles, ","), h.System)
	}
	for _, f := range p.Checks {
		fmt.Fprintf(w, "%s  %s  %s  %s\n    fix: %s\n", f.Severity, f.Host, f.Check, f.Message, f.Fix)
	}
	for _, note := range p.Notes {
		fmt.Fprintf(w, "note: %s\n", note)
	}
	if p.Checks.Errors() > 0 {
		return
	}
	for rest := slices.Clone(p.Steps); len(rest) > 0; {
		first, hosts := rest[0], []string{}
		rest = slices.DeleteFunc(rest, func(other engine.Planned) bool {
			same := other.Step == first.Step && slices.Equal(other.Changes, first.Changes)
			if same {
				hosts = append(hosts, other.Host)
			}
			return same
		})
		fmt.Fprintf(w, "%s on %s\n  %s\n", first.Step, strings.Join(hosts, ", "), strings.Join(first.Changes, "\n  "))
	}
	if len(p.Steps) == 0 {
		fmt.Fprintln(w, "nothing to do")
	}
}
