// Package repotest builds real deb and RPM packages and repositories for tests, with the distributions' own tools.
package repotest

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/internal/testutil/testenv"
	"kkbundle.dev/kkbundle/repo/internal/catalog"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Run returns a command's output. It ends the test if the binary is not installed.
func Run(t testing.TB, dir string, args ...string) []byte {
	t.Helper()
	testenv.Binary(t, args[0])
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", args, err, out, &stderr)
	}
	return out
}

// Write makes a file and its directories, whatever the umask. A script is made executable.
func Write(t testing.TB, path, content string) {
	t.Helper()
	mode := os.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), mode))
	Must(t, os.Chmod(path, mode))
}

// Deb describes a package. The defaults are version 1 and architecture all.
type Deb struct {
	Name, Version, Arch string
	// Control is more fields, a line each.
	Control string
	// Files are by path; those under DEBIAN/ are maintainer scripts and the like.
	Files map[string]string
}

// DebDir builds the packages into a flat repository laid out like KubeKey's, with the files under a mirror's path.
func DebDir(t testing.TB, debs ...Deb) string {
	t.Helper()
	dir := t.TempDir()
	for _, d := range debs {
		stage := t.TempDir()
		version := cmp.Or(d.Version, "1")
		arch := cmp.Or(d.Arch, "all")
		Write(t, filepath.Join(stage, "DEBIAN/control"), fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: %s\nMaintainer: Test <test@example.com>\nDescription: test\n more\n%s\n",
			d.Name, version, arch, d.Control))
		for path, content := range d.Files {
			Write(t, filepath.Join(stage, path), content)
		}
		// apt saves an epoch's colon like this.
		file := filepath.Join(dir, "mirror.example.com/debian/pool/main", d.Name[:1], d.Name, strings.ReplaceAll(d.Name+"_"+version+"_"+arch+".deb", ":", "%3a"))
		Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		Run(t, dir, "dpkg-deb", "--root-owner-group", "-Znone", "--build", stage, file)
	}
	Write(t, filepath.Join(dir, "Packages.gz"), string(catalog.Gzip(Run(t, dir, "apt-ftparchive", "packages", "."))))
	return dir
}

// RPM describes a package. The defaults are version 1, release 1 and architecture noarch.
type RPM struct {
	Name, Version, Release, Arch string
	// Tags is more of the spec's preamble, a line each.
	Tags string
	// Files are absolute paths.
	Files []string
}

// RPMDir builds the packages into a repository laid out like KubeKey's. The options are createrepo_c's.
func RPMDir(t testing.TB, rpms []RPM, options ...string) string {
	t.Helper()
	dir := t.TempDir()
	top := t.TempDir()
	specs := map[string][]string{}
	for i, r := range rpms {
		spec := fmt.Sprintf("Name: %s\nVersion: %s\nRelease: %s\nSummary: test\nLicense: MIT\nAutoReqProv: no\n%s\n%%description\nA <package > & more.\n",
			r.Name, cmp.Or(r.Version, "1"), cmp.Or(r.Release, "1"), r.Tags)
		if len(r.Files) > 0 {
			spec += "%install\n"
		}
		for _, file := range r.Files {
			spec += "install -D /dev/null '%{buildroot}" + file + "'\n"
		}
		path := filepath.Join(top, fmt.Sprint(i, ".spec"))
		arch := cmp.Or(r.Arch, "noarch")
		Write(t, path, spec+"%files\n"+strings.Join(r.Files, "\n")+"\n")
		specs[arch] = append(specs[arch], path)
	}
	for _, arch := range slices.Sorted(maps.Keys(specs)) {
		Run(t, top, append([]string{"rpmbuild", "-bb", "--quiet", "--nodeps", "--target", arch, "--define", "_topdir " + top, "--define", "_tmppath " + top,
			"--define", "_dbpath " + top + "/db", "--define", "_rpmdir " + dir, "--define", "__os_install_post %{nil}",
			"--define", "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm"}, specs[arch]...)...)
	}
	Run(t, dir, slices.Concat([]string{"createrepo_c", "--quiet"}, options, []string{"."})...)
	return dir
}
