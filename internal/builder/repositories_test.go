package builder

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/testenv"
	"kkbundle.dev/kkbundle/repo"
)

const withPackages = kubernetesOnly + `
operatingSystems:
- id: debian
  version: "12"
  packages: [tool]
  repositories: [{url: "https://me:hunter2@apt.test/flat", suite: ./, trusted: true}]`

func (s *site) publishPackages(version string) {
	var index strings.Builder
	for name, depends := range map[string]string{
		"conntrack": "", "iptables": "", "iproute2": "", "ipset": "", "chrony": "", "tool": "Depends: libtool\n", "libtool": "", "extra": "", "unwanted": "",
	} {
		file := name + "_" + version + "_amd64.deb"
		data := bundletest.Random(file, 5000)
		s.File("https://apt.test/flat/"+file, data)
		fmt.Fprintf(&index, "Package: %s\nVersion: %s\nArchitecture: amd64\n%sFilename: %s\nSize: 5000\nSHA256: %s\n\n", name, version, depends, file, fetch.Sum(data))
	}
	s.File("https://apt.test/flat/Packages.gz", bundletest.Gzip(s.t, []byte(index.String())))
}

func TestRepositoryIsMadeAndPinned(t *testing.T) {
	s := newSite(t, withPackages)
	s.setCluster("system: {debs: [extra]}")
	s.publishAdditions()
	s.publishPackages("1.0")
	s.Lock = s.path("lock.json")

	bundle := s.build()
	file := bundle.Index().FilesOf(artifact.Repository)[0]
	iso := must(repo.OpenISO(bytes.NewReader(entry(t, bundle, file.Path)), file.Size))(t)
	for _, packages := range [][]artifact.Package{file.Packages, must(iso.Packages())(t)} {
		listed := fmt.Sprint(packages)
		if contains(t, listed, "deb tool 1.0", "deb libtool", "deb extra", "deb conntrack"); strings.Contains(listed, "unwanted") {
			t.Errorf("packages: %s", listed)
		}
	}
	if bytes.Contains(must(os.ReadFile(s.Lock))(t), []byte("hunter2")) {
		t.Error("the lock has the repository's password")
	}

	want := fetch.Sum(must(os.ReadFile(s.Output))(t))
	s.publishPackages("2.0")
	s.Requests()
	if got, requests := s.buildSum(), s.Requests(); got != want || len(requests) > 0 {
		t.Errorf("with the lock: same bytes %t, requests %v", got == want, requests)
	}
	if s.CacheDir = ""; s.buildSum() != want {
		t.Error("the bundle differs with no cache")
	}
	s.File("https://apt.test/flat/tool_1.0_amd64.deb", nil)
	s.fail("package tool 1.0", "--update-lock")
	s.UpdateLock = true
	contains(t, fmt.Sprint(s.build().Index().FilesOf(artifact.Repository)[0].Packages), "deb tool 2.0")
}

func (s *site) writeDeb(version, depends string) {
	s.write("stage/DEBIAN/control", "Package: app\nArchitecture: all\nMaintainer: m\nDescription: d\nVersion: "+version+"\nDepends: "+depends+"\n")
	if out, err := exec.CommandContext(s.t.Context(), testenv.Binary(s.t, "dpkg-deb"), "--nocheck", "--build", s.path("stage"), s.path("app.deb")).CombinedOutput(); err != nil {
		s.t.Fatalf("%v: %s", err, out)
	}
}

func TestALocalPackageIsNotPinnedButWhatItNeedsIs(t *testing.T) {
	s := newSite(t, withPackages+"\n  localPackages: [app.deb]")
	s.publishAdditions()
	s.publishPackages("1.0")
	s.Lock = s.path("lock.json")
	s.writeDeb("1", "extra")
	first := s.build().Index().FilesOf(artifact.Repository)[0]
	contains(t, fmt.Sprint(first.Packages), "deb app 1", "deb extra 1.0")
	lock := must(os.ReadFile(s.Lock))(t)
	if want := fetch.Sum(must(os.ReadFile(s.Output))(t)); s.buildSum() != want || bytes.Contains(lock, []byte("app.deb")) {
		t.Error("the second build differs, or the lock names the file")
	}

	s.publishPackages("2.0")
	s.writeDeb("2", "extra")
	bundle := s.build()
	second := bundle.Index().FilesOf(artifact.Repository)[0]
	contains(t, fmt.Sprint(second.Packages), "deb app 2", "deb extra 1.0")
	if second.SHA256 != first.SHA256 || !bytes.Equal(must(os.ReadFile(s.Lock))(t), lock) {
		t.Error("a new version changed the ISO, which a delta would carry whole, or the lock")
	}
	if !bytes.Equal(entry(t, bundle, "repository/amd64/debian/12/local/app.deb"), must(os.ReadFile(s.path("app.deb")))(t)) {
		t.Error("the bundle does not have the new file")
	}

	s.writeDeb("3", "unwanted")
	contains(t, fmt.Sprint(s.build().Index().FilesOf(artifact.Repository)[0].Packages), "deb app 3", "deb unwanted 2.0")
	s.write("app.deb", "!<arch>\n")
	s.fail("local package", "app.deb: it is cut short")
}

func TestMissingPackageJoinsTheTable(t *testing.T) {
	s := newSite(t, strings.Replace(withPackages, "[tool]", "[tool, absent]", 1)+"\nimages: [absent:1]")
	s.publishAdditions()
	s.publishPackages("1.0")
	s.fail("2 problems", "packages for debian 12 amd64 OS packages", "absent:1 image missing")
	if got := s.downloads(".deb"); len(got) > 0 {
		t.Errorf("it fetched %v", got)
	}
}

func TestAReadyMadeISOIsReadAsTheSiteWill(t *testing.T) {
	whole := bundletest.ISO(t, bundletest.Random("package", 200_000))
	for _, c := range []struct{ id, content, problem string }{
		{"debian", "", "not an ISO 9660 image"},
		{"debian", "<html>403 Forbidden</html>", "not an ISO 9660 image"},
		{"debian", string(whole[:len(whole)/2]), "cut short"},
		{"centos", string(whole), "holds deb packages"},
	} {
		s := newSite(t, `operatingSystems: [{id: `+c.id+`, version: "7", repository: {iso: {localPath: d.iso}}}]`)
		s.write("d.iso", c.content)
		s.fail("bad ISO", c.problem)
	}
	s := newSite(t, `operatingSystems: [{id: debian, version: "12", repository: {iso: {url: "https://files.test/d.iso"}}}]`)
	s.File("https://files.test/d.iso", whole[:len(whole)/2])
	s.fail("bad ISO", "cut short")
}

func TestAnEntryWithAnEmptyISOIsBuiltOrRefused(t *testing.T) {
	const empty = `, repository: {iso: {localPath: "", url: ""}}}]`
	newSite(t, `operatingSystems: [{id: centos, version: "7"`+empty).fail("vault.centos.org/7.9.2009/os/x86_64/repodata/repomd.xml")
	newSite(t, `operatingSystems: [{id: rhel, version: "8.6"`+empty).fail("not built in", "install DVD", "take the entry out")
}
