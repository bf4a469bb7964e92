package distro

import (
	"fmt"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/repo/internal/pgp"
)

func TestDefaults(t *testing.T) {
	for system, want := range map[System]string{
		{"debian", "12.5", "", "arm64"}:                              "bookworm-security",
		{"Debian", "10", "", "amd64"}:                                "buster/updates",
		{"ubuntu", "22.04.3", "", "amd64"}:                           ubuntuURL + "] jammy-updates [main universe]",
		{"ubuntu", "24.04", "", "arm64"}:                             ubuntuPortsURL + "] noble ",
		{"rocky", "9.4", "", "arm64"}:                                "/pub/rocky/9.4/BaseOS/aarch64/os " + rockyURL + "/vault/rocky/9.4/BaseOS/aarch64/os]",
		{"almalinux", "8", "", "amd64"}:                              "newest minor release",
		{"openEuler", "22.03", "", "amd64"}:                          "for a service pack",
		{"openEuler", "24.03", "", "amd64"}:                          "/openEuler-24.03-LTS/everything/x86_64]",
		{"openEuler", "25.03", "", "amd64"}:                          "/openEuler-25.03/everything/",
		{"openeuler", "22.03-sp1", "", "arm64"}:                      "/openEuler-22.03-LTS-SP1/update/aarch64]",
		{"openEuler", "22.03", "openEuler 22.03 (LTS-SP3)", "amd64"}: "/openEuler-22.03-LTS-SP3/everything/",
		{"openEuler", "x", "", "amd64"}:                              "",
		{"rocky", "7", "", "amd64"}:                                  "",
		{"debian", "99", "", "amd64"}:                                "",
		{"kylin", "V10", "", "amd64"}:                                "",
	} {
		if release, known := system.Defaults(); known != (want != "") || !strings.Contains(fmt.Sprint(release), want) {
			t.Errorf("%v: got %v, %t; want %q", system, release, known, want)
		}
	}
}

func TestAPointReleaseThatCannotBeKeptToGetsAWarning(t *testing.T) {
	for system, warned := range map[System]bool{
		{ID: "ubuntu", Version: "22.04.3"}: true, {ID: "Debian", Version: "12.5"}: true,
		{ID: "ubuntu", Version: "22.04"}: false, {ID: "debian", Version: "12"}: false, {ID: "rocky", Version: "9.4"}: false,
	} {
		if release, _ := system.Defaults(); strings.Contains(release.Note, "newest point release") != warned {
			t.Errorf("%v: %q", system, release.Note)
		}
	}
}

func TestDebianKeys(t *testing.T) {
	keys, err := pgp.ReadKeyring(debianKeys, nil)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := len(keys.Fingerprints()), 2*len(codenames["debian"]); got != want {
		t.Errorf("%d keys, want %d: an archive key and a security key for each release", got, want)
	}
}
