//go:build linux

package repo

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/repo/internal/repotest"
	"kkbundle.dev/kkbundle/repo/internal/rpm"
)

var flatArchive = manifest.PackageRepository{URL: archiveURL, Suite: "./", Trusted: true}

// packageFiles returns the package files below a directory.
func packageFiles(dir string) []string {
	debs, _ := filepath.Glob(dir + "/*/*/*/*/*/*/*.deb")
	rpms, _ := filepath.Glob(dir + "/*.rpm")
	return append(debs, rpms...)
}

func readLocal(t *testing.T, entry manifest.OperatingSystem, others ...manifest.OperatingSystem) (LocalPackages, error) {
	t.Helper()
	m := &manifest.Manifest{}
	m.Spec.OperatingSystems = append([]manifest.OperatingSystem{entry}, others...)
	local, errs := ReadLocalPackages(t.Context(), m, entry)
	return local, errors.Join(errs...)
}

func resolveLocal(t *testing.T, w web, entry manifest.OperatingSystem, files ...string) (LocalPackages, *Repository, error) {
	t.Helper()
	entry.LocalPackages = files
	local, err := readLocal(t, entry)
	repotest.Must(t, err)
	r, err := Resolve(t.Context(), &manifest.Manifest{}, entry, ResolveOptions{Downloader: w.fetch, TempDir: t.TempDir(), Local: local})
	return local, r, err
}

// delivery is a bundle with one system's packages.
type delivery struct {
	*ISO
	file artifact.File
}

func deliver(t *testing.T, w web, entry manifest.OperatingSystem, carried string, files ...string) delivery {
	t.Helper()
	local, r, err := resolveLocal(t, w, entry, files...)
	repotest.Must(t, err)
	var image bytes.Buffer
	repotest.Must(t, r.WriteISO(t.Context(), w.fetch, &image))
	id := artifact.OS{ID: entry.ID, Version: entry.Version}
	file := artifact.File{Path: artifact.RepositoryPath(id, "amd64"), Component: artifact.Repository, Arch: "amd64", OS: &id, Packages: slices.Concat(r.List(), local.List())}
	var names []string
	for _, p := range file.Packages {
		names = append(names, p.Name+" "+p.Version)
	}
	if got := strings.Join(names, ", "); got != carried {
		t.Fatalf("carried: %s\nwant %s", got, carried)
	}
	beside, err := local.Files(viaJSON(t, r), file)
	repotest.Must(t, err)
	iso, err := OpenBundled(bundleOf(t, append(beside, BundledFile{File: file, Data: image.Bytes()})), file)
	repotest.Must(t, err)
	return delivery{iso, file}
}

func bundleOf(t *testing.T, files []BundledFile) *artifact.Bundle {
	t.Helper()
	var plan artifact.Plan
	for i := range files {
		f := &files[i]
		if f.LocalPath != "" {
			f.Data = []byte(read(t, f.LocalPath))
		}
		f.Size = int64(len(f.Data))
		plan.Files = append(plan.Files, f.File)
	}
	path := filepath.Join(t.TempDir(), "bundle.tar.gz")
	w, err := artifact.Create(t.Context(), path, plan, artifact.WriterOptions{})
	repotest.Must(t, err)
	for _, f := range files {
		repotest.Must(t, w.Put(t.Context(), f.Path, bytes.NewReader(f.Data)))
	}
	_, err = w.Finish(t.Context(), artifact.Summary{})
	repotest.Must(t, err)
	b, err := artifact.Open(path, artifact.OpenOptions{})
	repotest.Must(t, err)
	t.Cleanup(func() { repotest.Must(t, b.Close()) })
	return b
}

func (d delivery) requirements(t *testing.T, names ...string) []Requirement {
	t.Helper()
	return viaJSON(t, WithLocalVersions(wanting(names...), d.Family(), d.bundle.Index(), d.file))
}

func (d delivery) install(t *testing.T, s System, plan string, names ...string) {
	t.Helper()
	metadata := d.Payload(Transaction{})
	defer metadata.Close()
	tx, err := s.Simulate(t.Context(), d.requirements(t, names...), metadata)
	repotest.Must(t, err)
	if got := sortedPlan(tx); got != plan {
		t.Fatalf("the plan is %q, want %q", got, plan)
	}
	repotest.Must(t, apply(t.Context(), s, d.ISO, viaJSON(t, tx)))
	wantMissing(t, s, d.requirements(t, names...), "")
}

func TestLocalDebsReleaseAfterRelease(t *testing.T) {
	w := web{}.serve(t, archiveURL, repotest.DebDir(t, debs{
		{Name: "early"}, {Name: "steady", Version: "2"}, {Name: "codec", Version: "9"}, {Name: "a-db", Control: "Provides: database"},
	}...))
	release := func(version string) delivery {
		return deliver(t, w, entryFor("debian", "12", flatArchive), "early 1, steady 2, app 1:"+version+", app-db "+version+", codec 3", packageFiles(repotest.DebDir(t, debs{
			{Name: "app", Version: "1:" + version, Arch: "amd64", Control: "Pre-Depends: early\nDepends: absent | steady, codec, database"},
			{Name: "app-db", Version: version, Control: "Provides: database"}, {Name: "codec", Version: "3"},
		}...))...)
	}
	s := privateSystem(t, "debian", "apt-get")
	dpkg(t, s, repotest.Deb{Name: "steady"}, "--install")
	first := release("1")
	second := release("2")
	first.install(t, s, "nothing to install", "steady")
	first.install(t, s, "install app, app-db, codec, early", "app", "steady")
	second.install(t, s, "nothing to install", "app=1:1", "app-db=1")
	second.install(t, s, "upgrade app 1:1 to 1:2, app-db 1 to 2", "app", "steady")
	_, err := s.Missing(t.Context(), first.requirements(t, "app"))
	wantError(t, err, fault.Unmet, "has app 1:2", "older 1:1", `"app=1:2" in system.debs`)
	first.install(t, s, "nothing to install", "app=1:2")
	if lacking, err := second.Lacks([]string{"app", "database", "early", "app=1:1"}); err != nil || fmt.Sprint(lacking) != "[app=1:1]" {
		t.Errorf("it lacks %v, %v", lacking, err)
	}
}

func TestLocalRPMsReleaseAfterRelease(t *testing.T) {
	s := dnfSystem(t)
	w := web{}.serve(t, archiveURL, repotest.RPMDir(t, rpms{{Name: "data", Files: []string{"/opt/data"}}, {Name: "steady", Version: "2"}, {Name: "app-lib", Version: "9"}}))
	const tags = "Epoch: 3\nRequires: /opt/data, /opt/app/a&b, (absent or steady >= 1)"
	dir := repotest.RPMDir(t, rpms{
		{Name: "app", Tags: tags, Arch: "x86_64"}, {Name: "app-lib", Files: []string{"/opt/app/a&b"}},
		{Name: "app", Tags: tags, Arch: "x86_64", Version: "2"}, {Name: "app-lib", Files: []string{"/opt/app/a&b"}, Version: "2"},
	})
	release := func(v string) delivery {
		return deliver(t, w, entryFor("rocky", "9", manifest.PackageRepository{URL: archiveURL, Trusted: true}),
			"data 1-1, steady 2-1, app 3:"+v+"-1, app-lib "+v+"-1", dir+"/app-"+v+"-1.x86_64.rpm", dir+"/app-lib-"+v+"-1.noarch.rpm")
	}
	first := release("1")
	first.install(t, s, "install app, app-lib, data, steady", "app")
	release("2").install(t, s, "upgrade app 3:1-1 to 3:2-1, app-lib 1-1 to 2-1", "app")
	_, err := s.Missing(t.Context(), first.requirements(t, "app"))
	wantError(t, err, fault.Unmet, `"app-3:2-1" in system.rpms`)
	wantMissing(t, s, first.requirements(t, "app-3:2-1"), "")
}

func TestAnRPMIsDescribedAsByCreaterepo(t *testing.T) {
	dir := repotest.RPMDir(t, rpms{{Name: "app", Version: "1.0~rc1", Files: []string{"/usr/bin/app", "/etc/app.conf"},
		Tags: "Epoch: 2\nRequires(pre): early > 1\nRequires: lib <= 1:2-3, (a >= 1 if b)\nProvides: tool = 4\nConflicts: rival < 2\nRecommends: extra"}})
	md, err := rpm.ParseRepomd(strings.NewReader(read(t, dir+"/"+rpm.RepomdPath)))
	repotest.Must(t, err)
	local, err := readLocal(t, manifest.OperatingSystem{ID: "rocky", Version: "9", Arch: "arm64", LocalPackages: packageFiles(dir)})
	repotest.Must(t, err)
	describe := func(record []byte) string {
		p, err := rpm.Format{}.Parse(record)
		repotest.Must(t, err)
		return fmt.Sprintln(p, p.Arch, p.Size, p.Digest, p.Provides, p.Requires, p.Conflicts, p.Prefers, bytes.Count(record, []byte(`pre="1"`)))
	}
	var want string
	repotest.Must(t, eachRecord(RPM, md.Primary.Path, strings.NewReader(read(t, dir+"/"+md.Primary.Path)), func(record []byte) error {
		want += describe(record)
		return nil
	}))
	if got := describe(local.packages[0].Record); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestLocalPackagesThatCannotBeUsed(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	buildDeb := func(file, compression, control string) {
		repotest.Write(t, "stage/DEBIAN/control", control+"\nMaintainer: m\nDescription: d\n")
		repotest.Run(t, dir, "dpkg-deb", "--nocheck", "-Z"+compression, "--build", "stage", file)
	}
	for _, compression := range []string{"gzip", "xz", "zstd", "none"} {
		buildDeb(compression+".deb", compression, "Package: App\nVersion: 1\nArchitecture: amd64")
	}
	buildDeb("arm.deb", "none", "Package: app\nVersion: 1\nArchitecture: arm64")
	buildDeb("malformed.deb", "none", "Package: app\nVersion: 1\nArchitecture: all\nDepends: a (>= ")
	repotest.Write(t, "app.spec", "Name: app\nVersion: 1\nRelease: 1\nSummary: s\nLicense: MIT\nBuildArch: noarch\n%description\n%files\n")
	repotest.Run(t, dir, "rpmbuild", "-ba", "--quiet", "--nodeps", "--define", "_topdir "+dir, "--define", "_dbpath "+dir+"/db", "app.spec")
	const binary = "RPMS/noarch/app-1-1.noarch.rpm"
	whole := read(t, binary)
	repotest.Write(t, "altered.rpm", whole[:len(whole)-1]+"x")
	repotest.Write(t, "renamed.rpm", strings.Replace(whole, "MIT", "BSD", 1))
	repotest.Write(t, "page.deb", "<html>")

	try := func(system, files string) (LocalPackages, error) {
		words := strings.Fields(system)
		var entries []manifest.OperatingSystem
		for _, arch := range words[2:] {
			entries = append(entries, manifest.OperatingSystem{ID: words[0], Version: words[1], Arch: arch, LocalPackages: strings.Fields(files)})
		}
		return readLocal(t, entries[0], entries[1:]...)
	}
	for _, c := range []struct{ system, files, want string }{
		{"debian 12 amd64", "gzip.deb", "[app] amd64"},
		{"debian 12 amd64", "xz.deb ./xz.deb", "[app] amd64"},
		{"debian 12 amd64", "zstd.deb", "[app] amd64"},
		{"debian 12 amd64 arm64", "arm.deb none.deb", "[app] amd64"},
		{"debian 12 arm64 amd64", "arm.deb none.deb", "[app] arm64"},
		{"debian 12 arm64 amd64", "none.deb", "none.deb: it is built for amd64, and no file has app for arm64"},
		{"debian 12 amd64", "none.deb arm.deb", "arm.deb: it is built for arm64, and the entry is for amd64"},
		{"debian 12 amd64", "none.deb xz.deb", "xz.deb: it is app 1, and none.deb is app 1; keep one"},
		{"debian 11 amd64", "zstd.deb", "zstd.deb: it is compressed with zstd"},
		{"debian 12 amd64", "malformed.deb", "malformed.deb: its control file: package app: the relation"},
		{"debian 12 amd64", "page.deb", "page.deb: it is neither"},
		{"debian 12 amd64", "stage", "stage: it is not an ordinary file"},
		{"debian 12 amd64", "*.deb", "*.deb: there is no such file"},
		{"debian 12 amd64", binary, binary + ": it is a .rpm file, and debian installs .deb"},
		{"rocky 9 amd64", "xz.deb", "xz.deb: it is a .deb file, and rocky installs .rpm"},
		{"rocky 9 amd64", "SRPMS/app-1-1.src.rpm", "src.rpm: it is a source RPM"},
		{"rocky 9 amd64", "altered.rpm", "altered.rpm: its content does not match"},
		{"rocky 9 amd64", "renamed.rpm", "renamed.rpm: its header does not match"},
	} {
		local, err := try(c.system, c.files)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(local.names(), " ", local.packages[0].Arch)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s, %s: got %s\nwant %s", c.system, c.files, got, c.want)
		}
	}
	for system, file := range map[string]string{"debian 12 amd64": "gzip.deb", "rocky 9 amd64": binary} {
		whole := read(t, file)
		for size := 8; size < len(whole)-1; size += 1 + len(whole)/300 {
			repotest.Must(t, os.WriteFile("cut", []byte(whole[:size]), 0o600))
			if _, err := try(system, "cut"); !strings.Contains(fmt.Sprint(err), "cut: it is cut short") {
				t.Fatalf("%d bytes of %s: %v", size, file, err)
			}
		}
	}
}

func TestWhatLocalPackagesNeed(t *testing.T) {
	w := web{}.serve(t, archiveURL, repotest.DebDir(t, debs{{Name: "tool", Control: "Depends: lib (>= 2)"}, {Name: "lib", Version: "5"}, {Name: "other"}}...))
	entry := entryFor("debian", "12", flatArchive)
	files := func(app, needs, lib string) []string {
		return packageFiles(repotest.DebDir(t, debs{{Name: "app", Version: app, Control: "Depends: lib (= " + lib + "), " + needs}, {Name: "lib", Version: lib}}...))
	}
	_, r, err := resolveLocal(t, w, entry, files("1", "tool", "2")...)
	repotest.Must(t, err)
	wantNote(t, r, "lib is taken from localPackages")
	next := files("2", "tool", "3")
	unmet := files("1", "absent", "2")
	tooOld := files("1", "tool", "1")
	for _, c := range []struct {
		name  string
		files []string
		names []string
		fit   bool
	}{
		{"new versions", next, nil, true}, {"a listed version", next, []string{"app=1"}, false},
		{"another dependency", unmet, nil, false}, {"too old for tool", tooOld, nil, false}, {"none", nil, nil, false},
	} {
		entry.LocalPackages = c.files
		local, err := readLocal(t, entry)
		if repotest.Must(t, err); local.Fit(viaJSON(t, r), c.names) != c.fit {
			t.Errorf("%s: want Fit to be %t", c.name, c.fit)
		}
	}
	_, _, err = resolveLocal(t, w, entry, unmet...)
	wantError(t, err, fault.Unmet, "app_1_all.deb: app 1 needs absent, which no repository has", "add what they need to localPackages")
	_, _, err = resolveLocal(t, w, entry, tooOld...)
	wantError(t, err, fault.Unmet, "tool 1 needs lib >= 2", "lib_1_all.deb is used in place of the repositories' lib")
}
