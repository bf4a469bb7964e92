package runtimes

import (
	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/site"
)

// DataDirs returns the folders that the cluster's runtime fills, that of its images first.
func DataDirs(s *site.Site) []converge.Dir {
	if IsDocker(s) {
		return runtime{s}.dockerDirs()
	}
	return runtime{s}.containerdDirs()
}

func (r runtime) containerdDirs() []converge.Dir {
	return []converge.Dir{
		{Path: r.Spec.Registry.ContainerdDataDir, Mode: 0o711, Only: []string{"io.containerd.*", "tmpmounts"}}, {Path: "/opt/containerd", Mode: 0o711},
	}
}

func (r runtime) dockerDirs() []converge.Dir {
	return []converge.Dir{
		{Path: r.Spec.Registry.DockerDataDir, Mode: 0o710, Only: dockerData},
		{Path: r.Spec.Registry.DockerDataDir + "/volumes", Mode: 0o701, Precious: true},
		{Path: "/etc/docker", Only: []string{"key.json"}}, {Path: "/opt/containerd", Mode: 0o711},
	}
}
