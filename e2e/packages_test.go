//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// debianRepositories returns the Debian archives that this machine's apt uses, as a Manifest's repositories.
// They have no key, so Debian's own are used.
func debianRepositories(t *testing.T) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "apt-get", "indextargets", "--format", "{url: '$(REPO_URI)', suite: $(CODENAME)},",
		"Origin: Debian", "Identifier: Packages", "Component: main").Output()
	if err != nil || !strings.Contains(string(out), "suite: bookworm}") {
		t.Skip("this machine's apt does not use Debian 12's archive")
	}
	return "[" + strings.ReplaceAll(string(out), "\n", " ") + "]"
}

// writeDeb builds NAME.deb in the operator's directory. It depends on upstream.ExtraPackage, and its command NAME prints its version.
func writeDeb(t *testing.T, name, version string) {
	t.Helper()
	stage := t.TempDir()
	for path, content := range map[string]string{
		"DEBIAN/control":  fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: test\nDepends: %s\n", name, version, upstream.ExtraPackage),
		"usr/bin/" + name: "#!/bin/sh\necho " + version + "\n",
	} {
		check(t, os.MkdirAll(filepath.Join(stage, filepath.Dir(path)), 0o755))
		check(t, os.WriteFile(filepath.Join(stage, path), []byte(content), 0o755))
	}
	here(t, lab.Dir, nil, "dpkg-deb", "--root-owner-group", "--build", stage, name+".deb")
}

// Bare hosts, offline, install from a repository that build made of the real Debian archive.
func TestPackages(t *testing.T) {
	repositories := debianRepositories(t)
	l := lab.Start(t, 4)
	// iptables-persistent asks two questions as it is installed.
	write(t, "manifest.yaml", `apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Manifest
metadata: {name: packages}
spec:
  operatingSystems:
  - {id: debian, version: "12", packages: [iptables-persistent, tree], repositories: `+repositories+"}\n")
	binary, err := l.Binary()
	check(t, err)
	// Unlike the lab's other builds, this one runs outside the bridge, where the archive can be reached.
	if out, err := exec.CommandContext(t.Context(), binary, "build", "-m", lab.Path("manifest.yaml"), "-o", lab.Path("bundle.tar.gz"),
		"--cache-dir", l.Upstream.Path("debian-packages")).CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, out)
	}
	initOS := func(debs string, hosts []*lab.Host, flags ...string) *lab.Process {
		write(t, "cluster.yaml", lab.ClusterFile(hosts...)+"  system: {debs: ["+debs+"]}\n")
		return l.StartKkbundle(lab.Command{Args: append([]string{"init", "os", "-a", "bundle.tar.gz", "-f", "cluster.yaml"}, flags...)})
	}
	first, others := l.Hosts[:1], l.Hosts[1:]
	one := first[0]
	check(t, one.WriteFile("/etc/apt/sources.list.d/own.list", "this line breaks any apt that reads it\n", 0o644))
	const sources = "find /etc/apt /var/lib/apt/lists -type f -exec sha256sum {} +"
	ownSources := one.Sh(sources).Must(t)

	t.Run("a dry run and a refusal change nothing", func(t *testing.T) {
		unchanged(t, first, func() {
			initOS("tree", first, "--dry-run").Wait().Want(t, 0, "conntrack", "tree", "matched exactly")
			initOS("tcsh", first, "-y").Wait().Want(t, 4, "tcsh")
		})
	})

	require(t, "a held lock is waited for, and no package prompts", func(t *testing.T) {
		// dpkg asks what to do about a file that is there before its package.
		const conffile = "/etc/default/netfilter-persistent"
		check(t, one.WriteFile(conffile, "# mine\n", 0o644))
		keyboard, typing, err := os.Pipe()
		check(t, err)
		defer keyboard.Close()
		defer typing.Close()
		administrator := one.Start(lab.Command{Args: []string{"apt-get", "-o", "Dir::Etc::sourceparts=/nonexistent", "remove", "curl"}, Stdin: keyboard})
		check(t, administrator.WaitFor("Do you want to continue?"))

		run := initOS("iptables-persistent", first, "-y")
		check(t, run.WaitFor("wait for apt-get"))
		// The packages have arrived, so that only the lock is in the way.
		check(t, l.Eventually(lab.Timeout, func() error { return one.Sh("ls /var/tmp/kkbundle-packages-*/repo/conntrack_*.deb").Err() }))
		one.Sh("command -v conntrack").Want(t, 1)
		_, err = fmt.Fprintln(typing, "n")
		check(t, err)
		run.Wait().Must(t)

		one.Sh("conntrack --version; iptables --version; socat -V; ipset help; dpkg-query -s iptables-persistent").Want(t, 0, "install ok installed")
		one.Sh("command -v tree chronyd").Want(t, 1) // in the ISO, but not asked for
		equal(t, "the host's own file", one.Run("cat", conffile).Must(t), "# mine")
		equal(t, "dpkg's audit", one.Run("dpkg", "--audit").Must(t), "")
		equal(t, "the host's sources", one.Sh(sources).Must(t), ownSources)
		equal(t, "leftovers", one.Sh("find /var/tmp -name 'kkbundle-packages-*'").Must(t), "")
		unchanged(t, first, func() { initOS("iptables-persistent", first, "-y").Wait().Must(t) })
	})

	t.Run("an interrupted dpkg is repaired", func(t *testing.T) {
		one.Sh(`sed -i '/^Package: conntrack$/,/^$/s/ok installed/reinstreq half-installed/' /var/lib/dpkg/status; rm /usr/sbin/conntrack`).Must(t)
		initOS("", first, "-y").Wait().Want(t, 0, "interrupted")
		one.Run("conntrack", "--version").Must(t)
		equal(t, "dpkg's audit", one.Run("dpkg", "--audit").Must(t), "")
	})

	t.Run("the user's own package follows the bundle", func(t *testing.T) {
		check(t, l.WriteManifest("own.yaml", upstream.Manifest{LocalPackages: []string{"agent.deb"}}))
		write(t, "cluster.yaml", lab.ClusterFile(one)+"  system: {debs: [agent]}\n")
		build := func(version string, flags ...string) lab.Result {
			writeDeb(t, "agent", version)
			return l.Build(append([]string{"-m", "own.yaml", "-f", "cluster.yaml", "--lock", "own.lock"}, flags...)...)
		}
		run := func(bundle string) lab.Result {
			return l.Kkbundle("init", "os", "-a", bundle, "-f", "cluster.yaml", "-y")
		}
		build("1", "-o", "v1.tar.gz").Must(t)
		l.Kkbundle("verify", "-a", "v1.tar.gz", "-f", "cluster.yaml").Must(t)
		run("v1.tar.gz").Want(t, 0, "agent", upstream.ExtraPackage)
		equal(t, "the version", one.Run("agent").Must(t), "1")

		build("2", "-o", "v2.tar.gz", "--base", "v1.tar.gz").Must(t)
		delta, err := os.Stat(lab.Path("v2.tar.gz"))
		if check(t, err); delta.Size() > 1<<20 {
			t.Errorf("the delta has %d bytes", delta.Size())
		}
		run("v2.tar.gz").Want(t, 0, "upgrade agent 1 to 2")
		equal(t, "the version", one.Run("agent").Must(t), "2")
		unchanged(t, first, func() {
			run("v2.tar.gz").Want(t, 0, nothingToDo)
			run("v1.tar.gz").Want(t, 4, "does not downgrade")
		})
	})

	t.Run("an ISO matches by case, major version and ID_LIKE", func(t *testing.T) {
		release := func(h *lab.Host, text string) {
			h.Run("rm", "/etc/os-release").Must(t)
			check(t, h.WriteFile("/etc/os-release", text, 0o644))
		}
		release(others[0], "ID=Debian\nVERSION_ID=12\n")
		release(others[1], "ID=debian\nVERSION_ID=12.4\n")
		release(others[2], "ID=debian\nVERSION_ID=11\n")
		initOS("", others, "-y").Wait().Want(t, 4, others[2].Name, "no OS packages for debian 11")
		release(others[2], "ID=acme\nID_LIKE=debian\nVERSION_ID=3\n")
		initOS("", others, "-y").Wait().Want(t, 0, "matched ignoring case", "matched by major version", "matched by ID_LIKE", "no packages for acme 3")
		for _, h := range others {
			h.Run("conntrack", "--version").Must(t)
		}
	})
}
