package installer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/installer/internal/report"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/host"
)

// execute plans the steps, shows the plan with the checks, asks, and runs them.
func (r *run) execute(ctx context.Context, list func() (steps, error)) error {
	runner := &engine.Runner{Parallel: r.Parallel}
	var planned []engine.Planned
	r.found.Waive(r.IgnoreChecks)
	if r.plannable {
		var err error
		if runner.Steps, err = list(); err == nil {
			planned, err = r.plan(ctx, runner)
		}
		if err != nil {
			return cmp.Or(r.interrupted(ctx), err)
		}
	}
	if err := r.show(planned); err != nil {
		return err
	}
	if failed := r.found.Errors(); failed > 0 || !r.plannable {
		return fault.Unmet.Errorf("%s failed, and nothing was changed", count(max(failed, 1), "check"))
	}
	if r.DryRun {
		return nil
	}
	if len(planned) > 0 && r.Confirm != nil {
		if err := r.Confirm(); err != nil {
			return err
		}
	}
	r.proceeded = true
	if len(planned) == 0 {
		return nil
	}
	return r.apply(ctx, runner)
}

// plan observes the steps, and checks all that they would send. What goes wrong becomes findings, unless the bundle is damaged.
func (r *run) plan(ctx context.Context, runner *engine.Runner) ([]engine.Planned, error) {
	planned, err := runner.Plan(ctx)
	failures, ok := errors.AsType[engine.Failures](err)
	if err != nil && !ok {
		return nil, err
	}
	for _, f := range failures {
		if fault.KindOf(f.Cause) == fault.Damaged {
			return nil, f.Cause
		}
		r.found = append(r.found, preflight.FromStep(f))
	}
	var sends []string
	for _, p := range planned {
		sends = append(sends, p.Sends...)
	}
	slices.Sort(sends)
	sends = slices.Compact(sends)
	if absent := slices.DeleteFunc(slices.Clone(sends), func(path string) bool { return r.Bundle.Has(path) }); len(absent) > 0 {
		r.refuse("bundle", fmt.Errorf("the hosts lack %s that this delta leaves to its base, such as %s", count(len(absent), "file"), absent[0]),
			"give the bundle that it was built against with --base")
	}
	if r.found.Errors() > 0 || len(sends) == 0 {
		return planned, nil
	}
	return planned, r.Bundle.VerifyEntries(ctx, sends)
}

func (r *run) show(planned []engine.Planned) error {
	plan := report.Plan{
		Cluster: r.site.Record.Name,
		// Scripts get empty lists, not nulls.
		Checks: append(preflight.Findings{}, r.found...), Notes: append([]string{}, r.site.Notes()...), Steps: append([]engine.Planned{}, planned...),
	}
	for _, spec := range r.Cluster.Spec.Hosts {
		if len(spec.Roles) == 0 {
			continue
		}
		line := report.Host{Name: spec.NodeName(), Address: spec.Address}
		for _, role := range spec.Roles {
			line.Roles = append(line.Roles, string(role))
		}
		if h := r.site.Host(line.Name); h != nil {
			system := h.Facts.System.OS
			system.Arch = h.Facts.Arch
			line.System = system.String()
		}
		plan.Hosts = append(plan.Hosts, line)
	}
	plan.Write(r.log.Writer())
	if r.JSON {
		return plan.WriteJSON(r.Stdout)
	}
	plan.Write(r.Stdout)
	return nil
}

func (r *run) apply(ctx context.Context, runner *engine.Runner) error {
	progress := report.NewProgress(r.Stderr, site.Names(r.site.Hosts))
	runner.Notify = func(e engine.Event) {
		e.Detail = r.log.Redact(e.Detail)
		if e.Detail != "" {
			r.log.Write(e.Host, e.Step+": "+e.Detail)
		}
		progress.Notify(e)
	}
	runner.Context = func(ctx context.Context, name, step string) context.Context {
		return host.WithNotes(ctx, func(text string) {
			runner.Notify(engine.Event{Host: name, Step: step, Phase: engine.Working, Detail: text})
		})
	}
	told := len(r.site.Notes())
	err := runner.Run(ctx)
	progress.Close()
	for _, note := range r.site.Notes()[told:] {
		fmt.Fprintf(r.Stderr, "note: %s\n", note)
	}
	failures, ok := errors.AsType[engine.Failures](err)
	if !ok {
		return cmp.Or(r.interrupted(ctx), err)
	}
	report.Failures(r.log.Redacting(r.Stderr), failures)
	report.Failures(r.log.Writer(), failures)
	where := ""
	if r.log.Path() != "" {
		where = "; the whole log is " + r.log.Path()
	}
	kind := fault.Failed
	if fault.KindOf(failures) == fault.Damaged {
		kind = fault.Damaged
	}
	return kind.Errorf("%s failed on %s; running it again goes on from there%s", r.name, count(len(failures), "host"), where)
}

// interrupted returns the error for a run that was told to stop, or nil.
func (r *run) interrupted(ctx context.Context) error {
	switch {
	case ctx.Err() == nil:
		return nil
	case !r.proceeded:
		return errors.New("interrupted; nothing was changed")
	}
	return errors.New("interrupted; nothing is lost: run the same command again to go on from here")
}
