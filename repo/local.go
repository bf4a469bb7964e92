package repo

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/repo/internal/catalog"
	"kkbundle.dev/kkbundle/repo/internal/deb"
	"kkbundle.dev/kkbundle/repo/internal/distro"
	"kkbundle.dev/kkbundle/repo/internal/rpm"
)

// maxLocalPackage is the limit of every package in an ISO too.
const maxLocalPackage = 1<<32 - 1

// LocalPackages are the user's own package files for one system and architecture. The zero value has none.
type LocalPackages struct {
	family Family
	// packages are sorted by name, and no two have the same.
	packages []*localPackage
	// offering has the packages by their names and by all that they provide.
	offering map[string][]*catalog.Package
}

type localPackage struct {
	*catalog.File
	// given is the path as the Manifest has it, and path the one to open.
	given, path string
}

// ReadLocalPackages reads an entry's localPackages, and returns an error for each that cannot be used.
// It passes over a file that is for another of the entry's architectures.
func ReadLocalPackages(ctx context.Context, m *manifest.Manifest, system manifest.OperatingSystem) (LocalPackages, []error) {
	l := LocalPackages{family: FamilyOf(system), offering: map[string][]*catalog.Package{}}
	var errs []error
	var foreign []*localPackage
	for _, given := range system.LocalPackages {
		p := &localPackage{given: given, path: m.Resolve(given)}
		err := p.read(ctx, system)
		switch {
		case err != nil:
		case p.runsOn(system):
			err = l.add(p)
		case slices.ContainsFunc(m.Spec.OperatingSystems, func(other manifest.OperatingSystem) bool { return p.isListedFor(system, other) }):
			foreign = append(foreign, p)
		default:
			err = fmt.Errorf("it is built for %s, and the entry is for %s; give the file for that architecture", cmp.Or(p.Arch, "no architecture"), system.Arch)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", given, err))
		}
	}
	if len(errs) > 0 { // One of those may be the file that would be called missing below.
		return l, errs
	}
	for _, p := range foreign {
		if l.named(p.Name) == nil {
			errs = append(errs, fmt.Errorf("%s: it is built for %s, and no file has %s for %s; add that, or give each architecture an entry with its arch",
				p.given, p.Arch, p.Name, system.Arch))
		}
	}
	return l, errs
}

// isListedFor reports whether other is the same system on the package's architecture, and lists the file too.
func (p *localPackage) isListedFor(system, other manifest.OperatingSystem) bool {
	return other.ID == system.ID && other.Version == system.Version && slices.Contains(other.LocalPackages, p.given) && p.runsOn(other)
}

func (p *localPackage) runsOn(system manifest.OperatingSystem) bool {
	if FamilyOf(system) == RPM {
		return p.Arch == "noarch" || p.Arch == systemOf(system).RPMArch()
	}
	return p.Arch == "all" || p.Arch == systemOf(system).DebArch()
}

func (p *localPackage) read(ctx context.Context, system manifest.OperatingSystem) error {
	switch info, err := os.Stat(p.path); {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("there is no such file; a relative path starts at the Manifest's directory, and patterns are not expanded")
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not an ordinary file; list each package's file")
	case info.Size() > maxLocalPackage:
		return errors.New("it is larger than the limit of 4 GiB; carry its data under files")
	}
	f, err := os.Open(p.path)
	if err != nil {
		return err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	if p.File, err = readPackage(bufio.NewReaderSize(f, 256<<10), system); err != nil {
		return err
	}
	if err := checkPackageName(p.Name); err != nil {
		return fmt.Errorf("%w; build the package with another", err)
	}
	if p.Zstd && lacksZstd(systemOf(system)) {
		return fmt.Errorf("it is compressed with zstd, which dpkg on debian %s cannot read; build it with dpkg-deb -Zxz", system.Version)
	}
	return nil
}

// lacksZstd is true of Debian before 12, which brought dpkg 1.21.18: https://github.com/stpettersens/gulp-debian/issues/25
func lacksZstd(s distro.System) bool {
	return strings.EqualFold(s.ID, "debian") && slices.Contains([]string{"9", "10", "11"}, s.Major())
}

// readPackage goes by a file's content, whatever its name.
func readPackage(r *bufio.Reader, system manifest.OperatingSystem) (*catalog.File, error) {
	family := Deb
	read := deb.ReadFile
	switch magic, _ := r.Peek(len(deb.Magic)); {
	case strings.HasPrefix(string(magic), rpm.Magic):
		family = RPM
		read = rpm.ReadFile
	case string(magic) != deb.Magic:
		return nil, errors.New("it is neither a .deb nor an .rpm file; download or build it again")
	}
	switch FamilyOf(system) {
	case family:
	case "":
		return nil, fmt.Errorf("the repositories of %s are not built in; give them, or its install DVD, under repositories", system.ID)
	default:
		return nil, fmt.Errorf("it is a .%s file, and %s installs .%s files; list it under a system that takes it", family, system.ID, FamilyOf(system))
	}
	file, err := read(r)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("it is cut short; copy or download it again")
	case errors.Is(err, rpm.ErrSource):
		return nil, fmt.Errorf("%w; give the binary package that rpmbuild --rebuild makes of it", err)
	case err != nil:
		return nil, fmt.Errorf("%w; copy or build it again", err)
	}
	return file, nil
}

func (l *LocalPackages) add(p *localPackage) error {
	if other := l.named(p.Name); other != nil && other.Digest == p.Digest {
		return nil
	} else if other != nil {
		return fmt.Errorf("it is %s, and %s is %s; keep one file for each package", p, other.given, other)
	}
	p.Path = unsafeInName.ReplaceAllString(p.Name, "_") + "." + string(l.family)
	p.Rank = catalog.FirstChoice
	l.packages = append(l.packages, p)
	slices.SortFunc(l.packages, func(a, b *localPackage) int { return strings.Compare(a.Name, b.Name) })
	for _, offered := range append([]catalog.Capability{{Name: p.Name}}, p.Provides...) {
		if !slices.Contains(l.offering[offered.Name], p.Package) {
			l.offering[offered.Name] = append(l.offering[offered.Name], p.Package)
		}
	}
	return nil
}

// named returns nil if no package is called so.
func (l LocalPackages) named(name string) *localPackage {
	if i := slices.IndexFunc(l.packages, func(p *localPackage) bool { return p.Name == name }); i >= 0 {
		return l.packages[i]
	}
	return nil
}

func (l LocalPackages) names() (names []string) {
	for _, p := range l.packages {
		names = append(names, p.Name)
	}
	return names
}

// before returns a lookup that finds the local packages, and no others of their names.
func (l LocalPackages) before(next catalog.Lookup) catalog.Lookup {
	return func(name string) ([]*catalog.Package, error) {
		found, err := next(name)
		return slices.DeleteFunc(slices.Concat(l.offering[name], found), func(p *catalog.Package) bool {
			local := l.named(p.Name)
			return local != nil && local.Package != p
		}), err
	}
}

// replacing returns the packages that have the name of one in the repositories.
func (l LocalPackages) replacing(lookup catalog.Lookup) (replacing []*localPackage, _ error) {
	for _, local := range l.packages {
		found, err := lookup(local.Name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(found, func(p *catalog.Package) bool { return p.Name == local.Name }) {
			replacing = append(replacing, local)
		}
	}
	return replacing, nil
}
