//go:build e2e

package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// bothArches is a Manifest whose bundle holds the two installers, and next to nothing else.
const bothArches = `apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Manifest
metadata: {name: installers}
spec:
  arches: [amd64, arm64]
  files: [{localPath: notice.yaml}]
`

// TestRelease has kkbundle, as its users get it, build a bundle and install a cluster from that.
// KKBUNDLE_DIST names a folder that `make dist` has filled; without it, the Linux downloads are made.
func TestRelease(t *testing.T) {
	checkout, err := filepath.Abs("..")
	check(t, err)
	dist := os.Getenv("KKBUNDLE_DIST")
	if dist == "" {
		dist = t.TempDir()
		here(t, checkout, nil, "make", "dist", "SYSTEMS=linux", "DIST="+dist)
	}
	here(t, dist, nil, "sha256sum", "--check", "--strict", "SHA256SUMS")
	clone, programs := t.TempDir(), t.TempDir()
	here(t, checkout, nil, "git", "clone", "--quiet", ".", clone)
	// -trimpath only lets it use what make has compiled.
	here(t, clone, []string{"CGO_ENABLED=0", "GOFLAGS=-trimpath", "GOBIN=" + programs}, "go", "install", "./cmd/kkbundle")

	s := newScenario(t, "", 3, upstream.Kubernetes)
	check(t, s.WriteManifest("manifest.yaml", upstream.Manifest{}))
	workstation := s.Hosts[0]

	t.Run("go install", func(t *testing.T) {
		kkbundle := func(args ...string) lab.Result {
			return s.Start(lab.Command{Args: append([]string{filepath.Join(programs, "kkbundle")}, args...), Echo: true}).Wait()
		}
		kkbundle("version").Want(t, 0, "(commit "+here(t, clone, nil, "git", "rev-parse", "HEAD")[:12]+",")
		write(t, "cluster.yaml", lab.ClusterFile(s.Hosts[1]))
		stop, err := s.ServeUpstream()
		check(t, err)
		mainJob(t, kkbundle, stop)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node2")
		check(t, s.Hosts[1].Stop())
	})

	t.Run("deb", func(t *testing.T) {
		check(t, workstation.Copy(download(t, dist, "kkbundle_*_amd64.deb"), "/root/kkbundle.deb"))
		workstation.Sh("apt-get install -y ./kkbundle.deb").Must(t)
		wantPackageContents(t, workstation)
		check(t, workstation.Copy(lab.Key, lab.Key))
		check(t, workstation.WriteFile("/root/manifest.yaml", read(t, "manifest.yaml"), 0o600))
		check(t, workstation.WriteFile("/root/cluster.yaml", lab.ClusterFile(s.Hosts[2]), 0o600))
		stop, err := workstation.ServeUpstream()
		check(t, err)
		mainJob(t, func(args ...string) lab.Result {
			return workstation.Start(lab.Command{Args: append([]string{"kkbundle"}, args...), Echo: true}).Wait()
		}, stop)
		write(t, "kubeconfig-lab", workstation.Run("cat", "kubeconfig-lab").Must(t))
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node3")
		check(t, s.Hosts[2].Stop())
		workstation.Sh("apt-get remove -y kkbundle; test ! -e /usr/lib/kkbundle -a ! -L /usr/bin/kkbundle").Must(t)
	})

	t.Run("rpm", func(t *testing.T) {
		check(t, workstation.InstallPackages("rpm"))
		check(t, workstation.Copy(download(t, dist, "kkbundle-*.x86_64.rpm"), "/root/kkbundle.rpm"))
		// Debian's rpm wants to hear that its user knows where they are.
		workstation.Sh("rpm --checksig kkbundle.rpm; rpm --install --force-debian kkbundle.rpm; rpm --verify kkbundle").Must(t)
		wantPackageContents(t, workstation)
		workstation.Sh("rpm --erase --force-debian kkbundle; test ! -e /usr/lib/kkbundle -a ! -L /usr/bin/kkbundle").Must(t)
	})

	t.Run("archive", func(t *testing.T) {
		check(t, workstation.Copy(download(t, dist, "kkbundle-*-linux-amd64.tar.gz"), "/root/download.tar.gz"))
		workstation.Sh("tar -xzf download.tar.gz -C /opt; ln -s /opt/kkbundle-*/kkbundle /usr/local/bin/").Must(t)
		wantBothInstallers(t, workstation)
	})
}

// mainJob builds, verifies and installs. Upstream goes away after the build.
func mainJob(t *testing.T, kkbundle func(...string) lab.Result, stopUpstream func()) {
	t.Helper()
	built := kkbundle(slices.Concat([]string{"build", "-m", "manifest.yaml", "-f", "cluster.yaml"}, upstream.Mirrors())...)
	stopUpstream()
	built.Must(t)
	kkbundle("verify", "-f", "cluster.yaml").Must(t)
	kkbundle("install", "-f", "cluster.yaml", "-y").Want(t, 0, "cluster lab is ready")
}

func wantPackageContents(t *testing.T, h *lab.Host) {
	t.Helper()
	lacks(t, "the version", h.Run("kkbundle", "version").Must(t), "unknown")
	contains(t, "the man page", h.Run("cat", "/usr/share/man/man1/kkbundle-install.1").Must(t), "kubeconfig-<cluster name>")
	contains(t, "the completion", h.Sh(". /usr/share/bash-completion/completions/kkbundle; complete -p kkbundle").Must(t), "__start_kkbundle")
	wantBothInstallers(t, h)
}

func wantBothInstallers(t *testing.T, h *lab.Host) {
	t.Helper()
	check(t, h.WriteFile("/root/installers.yaml", bothArches, 0o600))
	check(t, h.WriteFile("/root/notice.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: notice}}", 0o600))
	contains(t, "the bundle", h.Sh("rm -f installers.tar.gz*; kkbundle build -m installers.yaml -o installers.tar.gz >&2; tar -tzf installers.tar.gz").Must(t),
		"bin/linux-amd64/kkbundle", "bin/linux-arm64/kkbundle")
}

func download(t *testing.T, dist, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dist, pattern))
	if len(paths) != 1 {
		t.Fatal(cmp.Or(err, os.ErrNotExist), ": want one ", pattern, ", found ", paths)
	}
	return paths[0]
}

// here runs a program on this machine, outside the lab.
func here(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output))
}

// needTools installs what a scenario runs on this machine and the lab itself does not need.
func needTools(t *testing.T, tools upstream.Tools) {
	t.Helper()
	cache, err := upstream.Open(t.Logf)
	check(t, err)
	check(t, cache.Install(t.Context(), tools))
}
