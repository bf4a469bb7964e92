package engine

import (
	"context"
	"errors"
	"slices"
	"testing"
)

func TestAStepRunsBesideOthersUpToTheOneThatItNames(t *testing.T) {
	w, reached := &world{}, make(chan struct{})
	held := func(s Step, before func()) Step {
		s = w.step(s)
		observe := s.Observe
		s.Observe = func(ctx context.Context, host string) (Work, error) {
			before()
			return observe(ctx, host)
		}
		return s
	}
	a := []string{"a"}
	runner := &Runner{Steps: []Step{
		held(Step{Name: "push", Hosts: a, Beside: "programs"}, func() { <-reached }),
		w.step(Step{Name: "packages", Hosts: a}),
		w.step(Step{Name: "pull", Hosts: a, Beside: "programs"}),
		held(Step{Name: "programs", Hosts: a}, func() { close(reached) }),
		w.step(Step{Name: "init", Hosts: a}),
	}}
	if err := runner.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	got := slices.DeleteFunc(slices.Clone(w.applied), func(key string) bool { return key == "programs@a" })
	if want := []string{"packages@a", "push@a", "pull@a", "init@a"}; !slices.Equal(got, want) || len(w.applied) != 5 {
		t.Errorf("applied %v, want %v and programs", w.applied, want)
	}
}

func TestAFailureBesideOthersStopsItsHost(t *testing.T) {
	for _, parallel := range []int{0, 1} {
		w, hosts := &world{broken: []string{"pull@a"}}, []string{"a", "b"}
		runner := &Runner{Parallel: parallel, Steps: []Step{
			w.step(Step{Name: "pull", Hosts: hosts, Beside: "programs"}),
			w.step(Step{Name: "programs"}),
			w.step(Step{Name: "join", Hosts: hosts}),
		}}
		failures, _ := errors.AsType[Failures](runner.Run(t.Context()))
		if len(failures) != 1 || !slices.Equal(w.applied, []string{"pull@b", "join@b"}) {
			t.Errorf("failures %v, applied %v", failures, w.applied)
		}
	}
}

func TestStepsOfOneNameAreAllWaitedFor(t *testing.T) {
	w := &world{broken: []string{"pull@a"}}
	runner := &Runner{Steps: []Step{
		w.step(Step{Name: "pull", Hosts: []string{"a"}}),
		w.step(Step{Name: "pull", Hosts: []string{"b"}, After: []string{"pull"}}),
		w.step(Step{Name: "join", Hosts: []string{"b"}, Needs: []string{"pull"}}),
	}}
	if err := runner.Run(t.Context()); err == nil || !slices.Equal(w.applied, []string{"pull@b"}) {
		t.Errorf("error %v, applied %v", err, w.applied)
	}
}
