// Package engine plans and runs a list of named steps on a set of hosts.
//
// A step looks at a host and returns the work that is left. A plan is that look
// alone; a run looks again when the step's turn has come, and does the work.
package engine

import "context"

// Step is one subject of an operation, such as the runtime or etcd.
// Each host takes its steps in the list's order, and waits for other hosts only where DependsOn says so.
type Step struct {
	Name string
	// Hosts are the names of the hosts it applies to.
	Hosts     []string
	DependsOn []Dependency
	// Serial takes the hosts one at a time, and stops at the first that fails.
	Serial bool
	// Overlaps lets a host take its next step at the same time.
	Overlaps bool
	// Observe changes nothing. While planning it is called before earlier steps
	// have done their work, so what they provide may be absent.
	Observe func(ctx context.Context, host string) (Work, error)
}

// Dependency is an earlier step that must have ended on all of its hosts.
type Dependency struct {
	Step *Step
	// MayFail accepts a step that has failed on some of them.
	MayFail bool
}

// Needs makes s wait until earlier steps have succeeded on all of their hosts. It returns s.
func (s *Step) Needs(earlier ...*Step) *Step {
	for _, step := range earlier {
		s.DependsOn = append(s.DependsOn, Dependency{Step: step})
	}
	return s
}

// After makes s wait until earlier steps have ended on all of their hosts, however they ended. It returns s.
func (s *Step) After(earlier ...*Step) *Step {
	for _, step := range earlier {
		s.DependsOn = append(s.DependsOn, Dependency{Step: step, MayFail: true})
	}
	return s
}

// OneAtATime sets Serial, and returns s.
func (s *Step) OneAtATime() *Step {
	s.Serial = true
	return s
}

// WithNext sets Overlaps, and returns s.
func (s *Step) WithNext() *Step {
	s.Overlaps = true
	return s
}

// Change is one thing to do, as the plan shows it.
type Change struct {
	What string
	// Details are further lines for the plan.
	Details []string
	Apply   func(ctx context.Context) error
	// Sends lists the entries of the bundle that it reads, so that they can be checked before anything is changed.
	Sends []string
	// Rolling marks a change that disturbs a running cluster. Its step waits on that host until all earlier steps have
	// ended everywhere, and this one on the hosts before it. After one such step has failed, no other is begun.
	Rolling bool
}

// Work is what a step has left to do on a host, in order. Empty means nothing.
type Work []Change

// Add appends a change.
func (w *Work) Add(what string, apply func(context.Context) error, sends ...string) {
	*w = append(*w, Change{What: what, Apply: apply, Sends: sends})
}

// Rolling marks all of the changes as Rolling, and returns them.
func (w Work) Rolling() Work {
	for i := range w {
		w[i].Rolling = true
	}
	return w
}

// Apply does the work at once, outside a run.
func (w Work) Apply(ctx context.Context) error {
	for _, change := range w {
		if err := change.Apply(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Do returns the work of one change.
func Do(what string, apply func(context.Context) error, sends ...string) Work {
	return Work{{What: what, Apply: apply, Sends: sends}}
}

// Later returns the work of one change whose parts can be observed only when its turn has come.
func Later(what string, observe func(context.Context) (Work, error)) Work {
	return Do(what, func(ctx context.Context) error {
		work, err := observe(ctx)
		if err != nil {
			return err
		}
		return work.Apply(ctx)
	})
}

// Planned is the work of one step on one host.
type Planned struct {
	Step    string   `json:"step"`
	Host    string   `json:"host"`
	Changes []string `json:"changes"`
	Sends   []string `json:"-"`
}

// Phase is where a host stands in a step.
type Phase int

// The phases of a step on a host. It ends in one of the last three.
const (
	Waiting Phase = iota // for another host; Detail names the step
	Working              // Detail is the change being applied
	Done
	Failed
	Blocked // a step that it needs failed elsewhere
)

// Event reports progress. Events of different hosts arrive concurrently.
type Event struct {
	Host, Step string
	Phase      Phase
	Detail     string
}
