package manifest

import (
	"strings"

	"kkbundle.dev/kkbundle/internal/archname"
)

// Location is where one file of a component comes from. An empty field was not given.
type Location struct {
	URL string
	// LocalPath is as the Manifest wrote it: pass it to Manifest.Resolve.
	LocalPath string
	SHA256    string
}

// IsSet reports whether the Manifest says anything about the component.
func (s Source) IsSet() bool {
	return s.Version != "" || s.URL != "" || s.LocalPath != "" || len(s.SHA256) > 0
}

// Locate returns the source of one file: name is the program ("kubeadm",
// "etcd") and arch its architecture. It fills in {name}, {arch}, {machine}
// (x86_64 or aarch64), {version} and {number} (the version without its "v").
func (s Source) Locate(name, arch string) Location {
	fill := strings.NewReplacer("{name}", name, "{arch}", arch, "{machine}", archname.Machine(arch),
		"{version}", s.Version, "{number}", strings.TrimPrefix(s.Version, "v"))
	return Location{URL: fill.Replace(s.URL), LocalPath: fill.Replace(s.LocalPath), SHA256: s.SHA256.For(name, arch)}
}

// For returns the hash of one file, or "" if none was given.
func (c Checksums) For(name, arch string) string {
	for _, key := range []string{name + "/" + arch, name, arch, ""} {
		if sum, ok := c[key]; ok {
			return sum
		}
	}
	return ""
}

// HasISO reports whether the entry names a ready-made ISO.
func (o OperatingSystem) HasISO() bool {
	return o.Repository.ISO.URL != "" || o.Repository.ISO.LocalPath != ""
}

// BuildsRepository reports whether the entry asks for a repository to be made
// from packages. An entry with an empty repository.iso, as KubeKey writes it, asks for nothing.
func (o OperatingSystem) BuildsRepository() bool {
	return !o.HasISO() && (!o.emptyISO || len(o.Packages) > 0 || len(o.Repositories) > 0)
}
