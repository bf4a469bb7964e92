package installer

import (
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/site"
)

// founding arranges an install's steps so that kubeadm init, which all else waits for, starts early. The hosts that
// it needs take their programs and images first, and have the registry's host to themselves. The others take theirs
// while the control plane starts. Once a host has joined, the steps stay as they are.
func founding(s *site.Site, all steps) steps {
	if slices.ContainsFunc(s.Hosts, (*site.Host).Joined) {
		return all
	}
	take := func(name string) step {
		i := indexOf(all, name)
		taken := all[i]
		all = slices.Delete(all, i, i+1)
		return taken
	}
	if s.Registry.Kind == site.Embedded && len(s.Registry.Hosts) == 1 && s.Spec.Registry.S3 == nil { // It needs no package, and no other host.
		seeding := steps{take("registry"), take("push")}
		seeding[0].Beside, seeding[1].Beside = "kubernetes", "kubernetes"
		all = slices.Insert(all, indexOf(all, "packages"), seeding...)
	}
	pull := take("pull")
	pull.Beside = "kubernetes"
	all = slices.Insert(all, indexOf(all, "kubernetes"), pull)

	urgent := site.Names(append(s.EtcdHosts(), s.Lead))
	from, to := indexOf(all, "runtime"), indexOf(all, "kubernetes")+1
	later := slices.Clone(all[from:to])
	for i := range later {
		first := &all[from+i]
		first.Hosts = slices.DeleteFunc(slices.Clone(first.Hosts), func(name string) bool { return !slices.Contains(urgent, name) })
		later[i].Hosts = slices.DeleteFunc(slices.Clone(later[i].Hosts), func(name string) bool { return slices.Contains(urgent, name) })
	}
	later[0].After = append(slices.Clone(later[0].After), "pull")
	return slices.Insert(all, to, later...)
}
