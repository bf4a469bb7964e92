package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// Runner plans and runs steps.
type Runner struct {
	Steps []*Step
	// Parallel bounds how many hosts work at once. Zero means all.
	Parallel int
	// Notify, if set, receives the progress of Run.
	Notify func(Event)
	// Context, if set, derives the context in which Run does a step on a host.
	Context func(ctx context.Context, host, step string) context.Context
}

// task is one step on one host. Its outcome may be read once ended is closed.
type task struct {
	step *Step
	host string
	// needs must have succeeded before it begins, and after must have ended.
	needs, after []*task
	// earlier are all tasks before it, for which a rolling change waits.
	earlier []*task
	rolling bool
	ended   chan struct{}
	ok      bool
	failure *Failure
}

// tasks returns every task in the order of the steps, and each host's own.
// Tasks only ever wait for earlier ones, so they cannot deadlock.
func (r *Runner) tasks() (all []*task, byHost map[string][]*task, err error) {
	byHost = map[string][]*task{}
	byStep := map[*Step][]*task{}
	for _, step := range r.Steps {
		var needs, after []*task
		for _, dep := range step.DependsOn {
			switch tasks, isEarlier := byStep[dep.Step]; {
			case !isEarlier:
				return nil, nil, fmt.Errorf("step %q depends on %q, which is not an earlier step", step.Name, dep.Step.Name)
			case dep.MayFail:
				after = append(after, tasks...)
			default:
				needs = append(needs, tasks...)
			}
		}
		var own []*task
		for _, host := range step.Hosts {
			t := &task{step: step, host: host, needs: needs, after: after, earlier: all, ended: make(chan struct{})}
			if step.Serial && len(own) > 0 {
				t.needs = append(slices.Clip(needs), own[len(own)-1])
			}
			own = append(own, t)
			all = append(all, t)
			byHost[host] = append(byHost[host], t)
		}
		byStep[step] = own
	}
	return all, byHost, nil
}

func (r *Runner) slots(most int) chan struct{} {
	if r.Parallel > 0 {
		return make(chan struct{}, r.Parallel)
	}
	return make(chan struct{}, most)
}

// Plan observes every step and returns those with work left. Its error is Failures if an observation failed.
func (r *Runner) Plan(ctx context.Context) ([]Planned, error) {
	all, byHost, err := r.tasks()
	if err != nil {
		return nil, err
	}
	var (
		wg    sync.WaitGroup
		found sync.Map
		slots = r.slots(len(byHost))
	)
	for _, tasks := range byHost {
		wg.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			var steps sync.WaitGroup
			for _, t := range tasks {
				steps.Go(func() {
					work, err := t.step.Observe(ctx, t.host)
					if err != nil {
						t.failure = &Failure{Host: t.host, Step: t.step.Name, Cause: err}
					}
					found.Store(t, work)
				})
			}
			steps.Wait()
		})
	}
	wg.Wait()
	plan := []Planned{}
	for _, t := range all {
		value, _ := found.Load(t)
		if work, _ := value.(Work); len(work) > 0 {
			p := Planned{Step: t.step.Name, Host: t.host}
			for _, change := range work {
				p.Changes = append(p.Changes, change.What)
				for _, detail := range change.Details {
					p.Changes = append(p.Changes, "- "+detail)
				}
				p.Sends = append(p.Sends, change.Sends...)
			}
			plan = append(plan, p)
		}
	}
	return plan, outcome(ctx, all)
}

// Run does the work. Hosts advance independently until a dependency stops them;
// a host that fails takes no further steps. Its error is Failures, or the context's.
func (r *Runner) Run(ctx context.Context) error {
	all, byHost, err := r.tasks()
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	slots := r.slots(len(all))
	for _, tasks := range byHost {
		wg.Go(func() { r.runHost(ctx, tasks, slots) })
	}
	wg.Wait()
	return outcome(ctx, all)
}

func (r *Runner) runHost(ctx context.Context, tasks []*task, slots chan struct{}) {
	var stopped atomic.Bool
	run := func(t *task) {
		if t.ok = !stopped.Load() && r.await(t) && !stopped.Load() && r.perform(ctx, t, slots); !t.ok {
			stopped.Store(true)
		}
		close(t.ended)
	}
	var overlapping sync.WaitGroup
	for _, t := range tasks {
		if t.step.Overlaps {
			overlapping.Go(func() { run(t) })
			continue
		}
		run(t)
		overlapping.Wait()
	}
	overlapping.Wait()
}

// await waits for what t depends on, and reports whether t may go ahead.
func (r *Runner) await(t *task) bool {
	announced := ""
	for i, dep := range slices.Concat(t.needs, t.after) {
		select {
		case <-dep.ended:
		default:
			if announced != dep.step.Name {
				announced = dep.step.Name
				r.notify(t, Waiting, announced)
			}
			<-dep.ended
		}
		if i < len(t.needs) && !dep.ok {
			r.notify(t, Blocked, fmt.Sprintf("%s did not finish on %s", dep.step.Name, dep.host))
			return false
		}
	}
	return true
}

// awaitTurn waits for all earlier tasks, and reports whether each that took a turn went well.
func (r *Runner) awaitTurn(t *task) bool {
	r.notify(t, Waiting, "its turn")
	for _, other := range t.earlier {
		<-other.ended
		if other.rolling && other.failure != nil {
			r.notify(t, Blocked, fmt.Sprintf("%s did not finish on %s", other.step.Name, other.host))
			return false
		}
	}
	return true
}

func (r *Runner) perform(ctx context.Context, t *task, slots chan struct{}) bool {
	slots <- struct{}{}
	defer func() { <-slots }()
	fail := func(change string, err error) bool {
		if ctx.Err() == nil {
			t.failure = &Failure{Host: t.host, Step: t.step.Name, Change: change, Cause: err}
			r.notify(t, Failed, err.Error())
		}
		return false
	}
	if ctx.Err() != nil {
		return false
	}
	if r.Context != nil {
		ctx = r.Context(ctx, t.host, t.step.Name)
	}
	work, err := t.step.Observe(ctx, t.host)
	if t.rolling = err == nil && slices.ContainsFunc(work, func(c Change) bool { return c.Rolling }); t.rolling {
		<-slots // Those that it waits for may need one.
		mayGo := r.awaitTurn(t)
		slots <- struct{}{}
		if !mayGo || ctx.Err() != nil {
			return false
		}
		work, err = t.step.Observe(ctx, t.host)
	}
	if err != nil {
		return fail("", err)
	}
	for _, change := range work {
		r.notify(t, Working, change.What)
		if err := change.Apply(ctx); err != nil {
			return fail(change.What, err)
		}
	}
	r.notify(t, Done, "")
	return true
}

func (r *Runner) notify(t *task, phase Phase, detail string) {
	if r.Notify != nil {
		r.Notify(Event{Host: t.host, Step: t.step.Name, Phase: phase, Detail: detail})
	}
}

func outcome(ctx context.Context, all []*task) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var failures Failures
	for _, t := range all {
		if t.failure != nil {
			failures = append(failures, t.failure)
		}
	}
	if failures == nil {
		return nil
	}
	return failures
}
