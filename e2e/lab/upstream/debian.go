package upstream

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/e2e/lab/internal/sys"
)

// Tools maps binaries that the lab runs on this machine to their Debian packages.
type Tools map[string]string

var prerequisites = Tools{
	"dpkg-scanpackages": "dpkg-dev",
	"gcc":               "gcc libc6-dev",
	"ip":                "iproute2",
	"mkfs.ext4":         "e2fsprogs",
	"mmdebstrap":        "mmdebstrap debian-archive-keyring",
	"ssh-keygen":        "openssh-client",
	"xorriso":           "xorriso",
}

// MissingPackages returns the Debian packages that the lab needs and this machine lacks.
func MissingPackages() []string { return prerequisites.missing() }

func (t Tools) missing() []string {
	var missing []string
	for binary, packages := range t {
		if _, err := exec.LookPath(binary); err != nil {
			missing = append(missing, strings.Fields(packages)...)
		}
	}
	slices.Sort(missing)
	return missing
}

// InstallPrerequisites installs MissingPackages on this machine.
func (c *Cache) InstallPrerequisites(ctx context.Context) error { return c.Install(ctx, prerequisites) }

// Install installs the packages of those tools that this machine lacks.
func (c *Cache) Install(ctx context.Context, wanted Tools) error {
	missing := wanted.missing()
	if len(missing) == 0 {
		return nil
	}
	c.log("installing %s", strings.Join(missing, ", "))
	return run(ctx, "",
		[]string{"apt-get", "update"},
		append([]string{"apt-get", "-o", "DPkg::Lock::Timeout=300", "install", "-y", "--no-install-recommends"}, missing...))
}

// maskedUnits would act on the kernel that the hosts share with this machine, or start apt unasked.
var maskedUnits = []string{
	"systemd-binfmt.service", "systemd-modules-load.service", "systemd-pstore.service",
	"console-getty.service", "getty-static.service", "proc-sys-fs-binfmt_misc.automount",
	"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "dev-hugepages.mount", "sys-fs-fuse-connections.mount",
	"apt-daily.timer", "apt-daily-upgrade.timer", "fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service",
}

// Only net.* belongs to a host, so only that part of sysctl.d is applied when it boots.
const sysctlDropIn = "[Service]\nExecStart=\nExecStart=/lib/systemd/systemd-sysctl --prefix=/net\n"

// A host inside namespaces cannot grant what it lacks. Its services find this script before the real runc,
// which is then asked for no more than the host has.
const (
	runcWrapper = `#!/bin/sh
lower() { sed -Ei 's/"oomScoreAdj":-[0-9]*/"oomScoreAdj":0/; s/,"CAP_SYS_(RESOURCE|TIME|BOOT|MODULE|RAWIO)"//g' "$1"; }
for arg; do
	case $last in
	--bundle) lower "$arg/config.json" ;;
	--process) lower "$arg" ;;
	esac
	last=$arg
done
PATH=${PATH#*:} exec runc "$@"
`
	wrapperFirst = "[Manager]\nDefaultEnvironment=PATH=/usr/libexec/lab:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n"
)

// RootFS returns the root directory of a bare Debian 12 server.
func (c *Cache) RootFS(ctx context.Context) (string, error) {
	return c.Path("rootfs"), c.once(ctx, "runc-wrapper", func(context.Context) error {
		return errors.Join(
			writeFile(c.Path("rootfs/usr/libexec/lab/runc"), runcWrapper, 0o755),
			writeFile(c.Path("rootfs/etc/systemd/system.conf.d/lab.conf"), wrapperFirst, 0o644))
	}, c.debian)
}

func (c *Cache) debian(ctx context.Context) error {
	return c.once(ctx, "debian", func(ctx context.Context) error {
		root := c.Path("rootfs")
		if err := os.RemoveAll(root); err != nil {
			return err
		}
		const packages = "systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,procps,ca-certificates,kmod,curl,tzdata"
		if err := run(ctx, c.dir, []string{"mmdebstrap", "--variant=apt", "--include=" + packages, "bookworm", root}); err != nil {
			return err
		}
		units := filepath.Join(root, "etc/systemd/system")
		for _, unit := range maskedUnits {
			if err := symlink(os.DevNull, filepath.Join(units, unit)); err != nil {
				return err
			}
		}
		return writeFile(filepath.Join(units, "systemd-sysctl.service.d/lab.conf"), sysctlDropIn, 0o644)
	})
}

// apt runs apt-get in dir as the system in the cache's directory root would see it, whichever release this machine has.
func (c *Cache) apt(ctx context.Context, root, dir string, args ...string) error {
	state := c.Path(root + "-apt")
	if err := errors.Join(os.MkdirAll(filepath.Join(state, "lists/partial"), 0o755), emptyDir(dir)); err != nil {
		return err
	}
	// All calls share the lists, which apt's own lock would refuse rather than wait for.
	lock, err := sys.Lock(ctx, state+".lock", func() {})
	if err != nil {
		return err
	}
	defer lock.Close()
	aptGet := []string{"apt-get", "-qy", "--no-install-recommends"}
	for _, option := range []string{
		"Dir::Etc::SourceList=" + c.Path(root, "etc/apt/sources.list"),
		"Dir::Etc::SourceParts=" + c.Path(root, "etc/apt/sources.list.d"),
		"Dir::Etc::TrustedParts=" + c.Path(root, "etc/apt/trusted.gpg.d"),
		"Dir::State::status=" + c.Path(root, "var/lib/dpkg/status"),
		"Dir::State=" + state, "Dir::Cache=" + state, "Dir::Cache::archives=" + dir,
		"Debug::NoLocking=1", "APT::Sandbox::User=root",
	} {
		aptGet = append(aptGet, "-o", option)
	}
	return run(ctx, dir, slices.Concat(aptGet, []string{"update"}), slices.Concat(aptGet, args))
}

// debs unpacks Debian's container binaries and its registry.
func (c *Cache) debs(ctx context.Context) error {
	return c.once(ctx, "debs", func(ctx context.Context) error {
		dir := c.Path("debs")
		if err := c.apt(ctx, "rootfs", dir, "download", "containerd", "runc", "containernetworking-plugins", "docker.io", "docker-registry", "tini"); err != nil {
			return err
		}
		debs, err := filepath.Glob(filepath.Join(dir, "*.deb"))
		if err != nil {
			return err
		}
		for _, deb := range debs {
			if err := run(ctx, dir, []string{"dpkg", "-x", deb, "."}, []string{"rm", deb}); err != nil {
				return err
			}
		}
		return nil
	}, c.debian)
}

// Packages returns a directory with the .deb files that a bare host needs to install the named packages.
func (c *Cache) Packages(ctx context.Context, names ...string) (string, error) {
	name := "packages-" + strings.Join(names, "-")
	dir := c.Path(name)
	return dir, c.once(ctx, name, func(ctx context.Context) error { return c.download(ctx, "rootfs", dir, names) }, c.debian)
}

func (c *Cache) download(ctx context.Context, root, dir string, names []string) error {
	if err := c.apt(ctx, root, dir, append([]string{"--download-only", "install"}, names...)...); err != nil {
		return err
	}
	return run(ctx, dir, []string{"rm", "-rf", "partial", "lock"})
}

// Repositories of what Kubernetes needs, and of ExtraPackage.
const (
	ISOURL         = "https://example.com/debian-12-debs-amd64.iso"
	debian13ISOURL = "https://example.com/debian-13-debs-amd64.iso"
	// ArchiveURL is a flat repository. Unlike the ISO it has what hosts have too, down to the C library.
	ArchiveURL = "https://example.com/debian-12"
)

// ExtraPackage is in the ISO, but nothing needs it.
const ExtraPackage = "tree"

var offeredPackages = []string{"iptables", "nftables", "conntrack", "socat", "ipset", "ebtables", "chrony", "ipvsadm", "ethtool", ExtraPackage}

func (c *Cache) archive(ctx context.Context) error {
	return c.once(ctx, "archive", func(ctx context.Context) error {
		dir := c.File(ArchiveURL)
		if err := c.download(ctx, "rootfs", dir, append([]string{"-o", "Dir::State::status=" + os.DevNull, "iproute2"}, offeredPackages...)); err != nil {
			return err
		}
		return writeIndex(ctx, dir)
	}, c.debian)
}

// writeIndex makes a flat repository of a directory of packages.
func writeIndex(ctx context.Context, dir string) error {
	index, err := output(ctx, dir, "dpkg-scanpackages", ".")
	if err != nil {
		return err
	}
	if err := writeFile(filepath.Join(dir, "Packages"), index, 0o644); err != nil {
		return fmt.Errorf("writing the package index: %w", err)
	}
	return run(ctx, dir, []string{"gzip", "-nf", "Packages"})
}

func (c *Cache) iso(ctx context.Context) error {
	return c.once(ctx, "iso", func(ctx context.Context) error { return c.writeISO(ctx, "rootfs", ISOURL) }, c.debian)
}

// writeISO publishes the packages that the system in root lacks.
func (c *Cache) writeISO(ctx context.Context, root, url string) error {
	dir := c.Path(root + "-iso")
	if err := c.download(ctx, root, dir, offeredPackages); err != nil {
		return err
	}
	if err := writeIndex(ctx, dir); err != nil {
		return err
	}
	iso := c.File(url)
	return run(ctx, dir,
		[]string{"mkdir", "-p", filepath.Dir(iso)},
		[]string{"xorriso", "-as", "mkisofs", "-quiet", "-r", "-o", iso, "."})
}
