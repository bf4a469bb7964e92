package installer

import (
	"fmt"
	"slices"
)

// indexOf returns the place of the first step with a name, or -1.
func indexOf(list steps, name string) int {
	return slices.IndexFunc(list, func(s step) bool { return s.Name == name })
}

// pick returns the steps with these names.
func pick(list steps, wanted ...string) (picked steps) {
	for _, name := range wanted {
		i := indexOf(list, name)
		if i < 0 {
			panic("the install has no step " + name)
		}
		picked = append(picked, list[i])
	}
	return picked
}

// inOrder makes each step need the one before it.
func inOrder(list steps) (ordered steps) {
	for _, s := range list {
		if s.Needs, s.After = nil, nil; len(s.Hosts) == 0 {
			continue
		}
		if len(ordered) > 0 {
			s.Needs = names{ordered[len(ordered)-1].Name}
		}
		ordered = append(ordered, s)
	}
	return ordered
}

// insertAfter puts a step after the one with a name. Later steps that wait for that one wait for it too.
func insertAfter(list steps, name string, added step) (steps, error) {
	at := indexOf(list, name) + 1
	if at == 0 {
		return nil, fmt.Errorf("step %q follows %q, which is not a step", added.Name, name)
	}
	for i := at; i < len(list); i++ {
		for _, waits := range []*names{&list[i].Needs, &list[i].After} {
			if slices.Contains(*waits, name) {
				*waits = append(slices.Clone(*waits), added.Name)
			}
		}
	}
	return slices.Insert(list, at, added), nil
}
