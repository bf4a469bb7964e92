package repo

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/repo/internal/catalog"
	"kkbundle.dev/kkbundle/repo/internal/rpm"
)

// Local packages lie beside their system's ISO, with an index of them and of the ISO's packages. A new version of
// one then changes neither the ISO nor the lock, and a delta holds little else.
const (
	LocalPackage artifact.Component = "local-package"
	LocalIndex   artifact.Component = "package-index"
)

func localDir(iso artifact.File) string { return path.Dir(iso.Path) + "/local/" }

// BundledFile is a file to put beside an ISO. Its content is in the file at LocalPath or, without that, in Data.
type BundledFile struct {
	artifact.File
	LocalPath string
	Data      []byte
}

// List returns the packages, sorted by name.
func (l LocalPackages) List() (list []artifact.Package) {
	for _, p := range l.packages {
		list = append(list, listed(l.family, p.Name, p.Version, p.Arch, p.Digest))
	}
	return list
}

// Files returns what a bundle holds of the packages, given the repository that they Fit and its file.
func (l LocalPackages) Files(r *Repository, iso artifact.File) (files []BundledFile, _ error) {
	if len(l.packages) == 0 {
		return nil, nil
	}
	packages, fileLists, err := r.indexed()
	if err != nil {
		return nil, err
	}
	for _, p := range l.packages {
		packages = append(packages, p.Package)
		fileLists[rpm.ID(p.Package)] = p.FileList
		files = append(files, BundledFile{LocalPath: p.path, File: artifact.File{
			Path: localDir(iso) + p.Path, Component: LocalPackage, Name: p.Name, Version: p.Version, Arch: iso.Arch, Size: p.Size, SHA256: sha256Of(p.Digest),
		}})
	}
	index := debIndex(packages)
	if l.family == RPM {
		index = rpm.Index(packages, fileLists)
	}
	for _, name := range slices.Sorted(maps.Keys(index)) {
		files = append(files, BundledFile{Data: index[name], File: artifact.File{Path: localDir(iso) + name, Component: LocalIndex, Arch: iso.Arch}})
	}
	return files, nil
}

// indexed returns the entries of the repository's index: its packages and, for RPMs, their file lists by ID.
func (r *Repository) indexed() (packages []*catalog.Package, fileLists map[string][]byte, _ error) {
	open := func(name string) (io.ReadCloser, error) {
		if i := slices.IndexFunc(r.Index, func(f IndexFile) bool { return f.Path == name }); i >= 0 {
			return io.NopCloser(bytes.NewReader(r.Index[i].Data)), nil
		}
		return nil, fs.ErrNotExist
	}
	x, err := findIndex(open)
	if err != nil {
		return nil, nil, err
	}
	fileLists = map[string][]byte{}
	for _, f := range r.Index {
		err := eachRecord(x.family, f.Path, bytes.NewReader(f.Data), func(record []byte) error {
			record = bytes.Clone(record)
			if f.Path != x.list {
				fileLists[rpm.FileListID(record)] = record
				return nil
			}
			p, err := x.family.format().Parse(record)
			packages = append(packages, p)
			return err
		})
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", f.Path, err)
		}
	}
	return packages, fileLists, nil
}

// Fit reports whether a recorded repository has what these packages need, as it had for those that it was resolved for.
// names are the packages that the user lists besides.
func (l LocalPackages) Fit(r *Repository, names []string) bool {
	id, err := l.relationsID(r, names)
	return err == nil && id == r.Local
}

// relationsID is a hash of what the packages ask of a repository, and of what it and the listed names ask of them.
// Their own versions count only where they decide such a thing.
func (l LocalPackages) relationsID(r *Repository, names []string) (string, error) {
	if len(l.packages) == 0 {
		return "", nil
	}
	packages, _, err := r.indexed()
	if err != nil {
		return "", err
	}
	var own []*catalog.Package
	for _, p := range l.packages {
		own = append(own, p.Package)
	}
	var lines []string
	for _, p := range slices.Concat(own, packages) {
		lines = append(lines, p.Name)
		for _, requirement := range p.Requires {
			if rest := l.unmet(requirement).String(); rest != "" {
				lines = append(lines, p.Name+" needs "+rest)
			}
		}
	}
	for _, name := range names {
		lines = append(lines, fmt.Sprint(name, " is local: ", catalog.Find(l.family.format(), own, name) != nil))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(slices.Compact(lines), "\n")))), nil
}

// unmet returns a requirement with each capability blanked that a local package has.
func (l LocalPackages) unmet(r catalog.Requirement) catalog.Requirement {
	if slices.ContainsFunc(l.offering[r.Name], func(p *catalog.Package) bool { return l.family.format().Satisfies(p, r.Capability) }) {
		return catalog.Requirement{}
	}
	r.Operands = slices.Clone(r.Operands)
	for i, operand := range r.Operands {
		r.Operands[i] = l.unmet(operand)
	}
	return r
}

// localPackagesOf returns the files of the local packages that belong to a bundle's ISO.
func localPackagesOf(index *artifact.Index, iso artifact.File) []artifact.File {
	return slices.DeleteFunc(index.FilesOf(LocalPackage), func(f artifact.File) bool {
		isListed := slices.ContainsFunc(iso.Packages, func(p artifact.Package) bool { return p.SHA256 == f.SHA256 })
		return !isListed || !strings.HasPrefix(f.Path, localDir(iso))
	})
}

// filesBeside returns an ISO's local packages and their index, by their paths in the repository.
func filesBeside(index *artifact.Index, iso artifact.File) map[string]artifact.File {
	packages := localPackagesOf(index, iso)
	if len(packages) == 0 {
		return nil
	}
	files := map[string]artifact.File{}
	for _, f := range slices.Concat(packages, index.FilesOf(LocalIndex)) {
		if name, ok := strings.CutPrefix(f.Path, localDir(iso)); ok {
			files[name] = f
		}
	}
	return files
}

// WithLocalVersions adds to a host's requirements that its local packages be at the bundle's versions: exactly, for one
// that the user lists by name, and otherwise if it has an older one. One that the user lists with a version is left to that.
func WithLocalVersions(requirements []Requirement, family Family, index *artifact.Index, iso artifact.File) []Requirement {
	requirements = slices.Clone(requirements)
	for _, f := range localPackagesOf(index, iso) {
		i := slices.IndexFunc(requirements, func(r Requirement) bool { return r.Name == f.Name && len(r.Commands) == 0 })
		isPinned := slices.ContainsFunc(requirements, func(r Requirement) bool {
			isItself := slices.ContainsFunc(iso.Packages, func(p artifact.Package) bool { return p.Name == r.Name })
			return !isItself && slices.ContainsFunc(family.format().Readings(r.Name), func(c catalog.Capability) bool { return c.Name == f.Name })
		})
		switch {
		case isPinned:
		case i >= 0:
			requirements[i].Version = f.Version
		default:
			requirements = append(requirements, Requirement{Name: f.Name, Version: f.Version, IfOlder: true})
		}
	}
	return requirements
}
