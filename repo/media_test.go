//go:build linux

package repo

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/repo/internal/distro"
	"kkbundle.dev/kkbundle/repo/internal/pgp"
	"kkbundle.dev/kkbundle/repo/internal/repotest"
)

// stretch moves one file of an ISO to 10 GB, behind a hole.
func stretch(t *testing.T, path string, image, content []byte) {
	t.Helper()
	const far = 10_000_000_000 / 2048
	at := uint32(bytes.Index(image, content) / 2048)
	bothEndians := func(n uint32) []byte {
		return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, n), n)
	}
	image = bytes.Replace(image, content, make([]byte, len(content)), 1)
	repotest.Write(t, path, string(bytes.ReplaceAll(image, bothEndians(at), bothEndians(far))))
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	repotest.Must(t, err)
	defer f.Close()
	_, err = f.WriteAt(content, far*2048)
	repotest.Must(t, err)
}

func TestPackagesFromAnInstallDVD(t *testing.T) {
	directory, dvd := t.TempDir(), filepath.Join(t.TempDir(), "dvd.iso")
	repotest.Must(t, os.CopyFS(directory+"/BaseOS", os.DirFS(repotest.RPMDir(t, rpms{{Name: "lib"}, {Name: "unrelated"}}))))
	repotest.Must(t, os.CopyFS(directory+"/AppStream", os.DirFS(repotest.RPMDir(t, rpms{{Name: "tool", Version: "1+a", Tags: "Requires: lib"}}))))
	stretch(t, dvd, repotest.Run(t, directory, "xorriso", "-as", "mkisofs", "-quiet", "-r", "."), []byte(read(t, directory+"/BaseOS/lib-1-1.noarch.rpm")))

	from := func(path string) (*Repository, Downloader, error) {
		entry := entryFor("rhel", "9.4", manifest.PackageRepository{Path: path}, "tool")
		media, err := OpenMedia(&manifest.Manifest{}, entry)
		repotest.Must(t, err)
		t.Cleanup(func() { repotest.Must(t, media.Close()) })
		download := media.Before(web{}.fetch)
		r, err := Resolve(t.Context(), &manifest.Manifest{}, entry, ResolveOptions{Downloader: download})
		return r, download, err
	}
	for _, path := range []string{directory, dvd, directory + "/AppStream/.."} {
		r, download, err := from(path)
		repotest.Must(t, err)
		if recorded, _ := json.Marshal(r); strings.Contains(string(recorded), os.TempDir()) {
			t.Errorf("the lock would name this machine's directories: %s", recorded)
		}
		var image bytes.Buffer
		repotest.Must(t, viaJSON(t, r).WriteISO(t.Context(), download, &image))
		install(t, dnfSystem(t), openBytes(t, image.Bytes()), "install lib, tool", "tool")
	}
	_, _, err := from(t.TempDir())
	wantError(t, err, fault.Failed, "no repodata at its root")
}

func TestBuiltInArchives(t *testing.T) {
	for system, want := range map[distro.System]string{
		{ID: "centos", Version: "7", Arch: "amd64"}:                                                         "https://vault.centos.org/7.9.2009/os/x86_64",
		{ID: "centos", Version: "7.6", Arch: "arm64"}:                                                       "https://vault.centos.org/altarch/7.9.2009/os/aarch64",
		{ID: "centos", Version: "8", Arch: "amd64"}:                                                         "https://vault.centos.org/8.5.2111/BaseOS/x86_64/os",
		{ID: "centos", Version: "8", PrettyName: "CentOS Stream 8", Arch: "amd64"}:                          "https://vault.centos.org/centos/8-stream/BaseOS/x86_64/os",
		{ID: "centos", Version: "9", Arch: "amd64"}:                                                         "https://mirror.stream.centos.org/9-stream/BaseOS/x86_64/os",
		{ID: "anolis", Version: "8.8", Arch: "amd64"}:                                                       "https://mirrors.openanolis.cn/anolis/8.8/BaseOS/x86_64/os",
		{ID: "ol", Version: "7.9", Arch: "amd64"}:                                                           "https://yum.oracle.com/repo/OracleLinux/OL7/latest/x86_64",
		{ID: "ol", Version: "8.7", Arch: "amd64"}:                                                           "https://yum.oracle.com/repo/OracleLinux/OL8/baseos/latest/x86_64",
		{ID: "ol", Version: "9.1", Arch: "arm64"}:                                                           "https://yum.oracle.com/repo/OracleLinux/OL9/baseos/latest/aarch64",
		{ID: "kylin", Version: "V10", PrettyName: "Kylin Linux Advanced Server V10 (Lance)", Arch: "arm64"}: "https://update.cs2c.com.cn/NS/V10/V10SP3/os/adv/lic/base/aarch64",
	} {
		release, known := system.Defaults()
		if !known || release.Archives[0].URLs[0] != want {
			t.Errorf("%+v: got %+v", system, release)
		}
		key, _ := system.Key()
		if ring, err := pgp.ReadKeyring(key.Data, key.Fingerprints); err != nil || len(ring.Fingerprints()) != len(key.Fingerprints) {
			t.Errorf("%+v: its keys are not all built in: %v", system, err)
		}
	}
	_, err := resolve(t, web{}, manifest.OperatingSystem{ID: "kylin", Version: "V10", Arch: "amd64"})
	wantError(t, err, fault.Invalid, "without its service pack")
}
