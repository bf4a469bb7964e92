package preflight

import (
	"context"
	"errors"
	"fmt"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/host"
	"kkbundle.dev/kkbundle/internal/needs"
)

// Scope is how much of a cluster an operation sets up.
type Scope int

// The scopes.
const (
	WholeCluster Scope = iota
	RegistryOnly
	PackagesOnly
)

// Unreachable returns the finding for a host that could not be connected to, locked or examined.
func Unreachable(name string, err error) Finding {
	if e, ok := errors.AsType[*host.ConnectError](err); ok {
		return Finding{Check: string(e.Kind), Host: name, Severity: Error, Message: fmt.Sprint(e.Cause), Fix: e.Fix}
	}
	if _, ok := errors.AsType[*host.LockedError](err); ok {
		return Finding{Check: "lock", Host: name, Severity: Error, Message: err.Error(), Fix: "wait for that run to end"}
	}
	return Finding{Check: "facts", Host: name, Severity: Error, Message: err.Error()}
}

// Foreign finds the hosts that belong to another cluster. They are never touched.
func Foreign(s *site.Site) (found Findings) {
	for _, h := range s.Hosts {
		if other := h.Facts.State.Cluster; other != nil && other.ID != s.Record.ID {
			found = append(found, Finding{
				Check: "other-cluster", Host: h.Name, Severity: Error,
				Message: fmt.Sprintf("it belongs to another cluster, named %s (id %s)", other.Name, other.ID),
				Fix:     "take it out of this file, or delete it from that cluster first",
			})
		}
	}
	return found
}

// Run makes the checks of a scope. plannable is false if the steps could not even observe.
func Run(_ context.Context, s *site.Site, scope Scope) (found Findings, plannable bool) {
	found = Foreign(s)
	arches := map[string]string{}
	for _, h := range s.Hosts {
		arches[h.Spec.Name] = h.Facts.Arch
		if !h.Facts.Systemd {
			found = append(found, Finding{Check: "systemd", Host: h.Name, Severity: Error, Message: "it does not run systemd"})
		}
	}
	if scope == WholeCluster {
		warnings, err := needs.Check(s.Cluster, s.Record.Decisions, s.Bundle.Index(), needs.CheckOptions{Hosts: arches, Open: s.Bundle.Open})
		for _, warning := range warnings {
			found = append(found, Finding{Check: "bundle", Severity: Warning, Message: warning})
		}
		if err != nil {
			found = append(found, Finding{Check: "bundle", Severity: Error, Message: err.Error()})
		}
	}
	return found, found.Errors() == 0
}

// FromStep returns the finding for a step that could not observe a host. It is named after the step, and cannot be waived.
func FromStep(f *engine.Failure) Finding {
	finding := Finding{Check: f.Step, Host: f.Host, Severity: Error, Message: f.Cause.Error()}
	if explained, ok := errors.AsType[*engine.Explained](f.Cause); ok {
		finding.Fix = explained.Fix
	}
	return finding
}

// CheckNames refuses the name of a check that cannot be waived.
func CheckNames(names []string) error {
	if len(names) > 0 {
		return fault.Invalid.Errorf("--ignore-check %s: no check of that name can be waived", names[0])
	}
	return nil
}
