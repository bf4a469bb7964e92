// Package facts describes a host as it is when a run starts. Gathering takes
// one round trip and changes nothing.
package facts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/repo"
)

// Facts is what the installer knows of a host.
type Facts struct {
	Hostname string
	Arch     string
	System   repo.Facts
	Kernel   string
	// Clock is the host's time when it was examined.
	Clock time.Time
	// Synchronised means that a daemon keeps that clock.
	Synchronised bool
	Systemd      bool
	// Container means that the kernel, its settings and the clock are shared with others.
	Container bool
	CgroupV2  bool
	// SELinuxEnforcing and UFW say whether those are in force. ufw's unit is active even when it is not.
	SELinuxEnforcing, UFW bool
	// CloudInit means that cloud-init is installed, and may rewrite files at boot.
	CloudInit bool
	// Swap lists the swap areas in use.
	Swap    []string
	Network Network
	// Units has the status of each of watchedUnits.
	Units map[string]systemd.Status
	// NoProxy has the runtimes' and the kubelet's units that are set to use a proxy, each with its NO_PROXY.
	NoProxy map[string]string
	// Binaries has the path of each of watchedBinaries that is installed.
	Binaries map[string]string
	// SudoUser is the user who became root through sudo, if any.
	SudoUser *SudoUser
	State    *state.State
	Identity Identity
}

// OS returns the host's system with its architecture.
func (f *Facts) OS() repo.OS {
	system := f.System.OS
	system.Arch = f.Arch
	return system
}

// SudoUser is a user of a host.
type SudoUser struct {
	UID, GID int
	Home     string
}

// sudoUser asks getent, which also knows the users of a directory service.
func sudoUser(ctx context.Context) *SudoUser {
	uid, _ := strconv.Atoi(os.Getenv("SUDO_UID"))
	if uid == 0 {
		return nil
	}
	out, _ := remote.Exec(ctx, remote.Command{Args: []string{"getent", "passwd", strconv.Itoa(uid)}})
	fields := strings.Split(out.Text(), ":")
	if len(fields) < 6 || !exists(fields[5]) {
		return nil
	}
	gid, _ := strconv.Atoi(fields[3])
	return &SudoUser{uid, gid, fields[5]}
}

// watchedUnits are the services that decide how a host is set up.
var watchedUnits = []string{
	"containerd.service", "docker.service", "cri-docker.service", "kubelet.service", "etcd.service",
	"firewalld.service", "ufw.service", "NetworkManager.service", "systemd-timesyncd.service",
}

var watchedBinaries = []string{"containerd", "dockerd", "runc", "chronyd", "ntpd"}

var ufwEnabled = regexp.MustCompile(`(?mi)^ENABLED=["']?yes`)

// Gather returns a host's facts.
var Gather = remote.NewProc("facts", gather)

func gather(ctx context.Context, _ struct{}, _ io.Reader) (*Facts, error) {
	f := &Facts{
		Arch:     runtime.GOARCH,
		Kernel:   readText("/proc/sys/kernel/osrelease"),
		Systemd:  exists("/run/systemd/system"),
		CgroupV2: exists("/sys/fs/cgroup/cgroup.controllers"),
		// systemd writes the first when it finds itself in a container; the engines write the others.
		Container: exists("/run/systemd/container") || exists("/.dockerenv") || exists("/run/.containerenv"),
		SudoUser:  sudoUser(ctx),
		Binaries:  map[string]string{},
	}
	f.Synchronised = synchronised()
	f.CloudInit = exists("/etc/cloud/cloud.cfg")
	f.SELinuxEnforcing = readText("/sys/fs/selinux/enforce") == "1"
	f.UFW = exists("/usr/sbin/ufw") && ufwEnabled.MatchString(readText("/etc/ufw/ufw.conf"))
	for _, line := range strings.Split(readText("/proc/swaps"), "\n")[1:] {
		if name, _, ok := strings.Cut(line, " "); ok {
			f.Swap = append(f.Swap, name)
		}
	}
	for _, name := range watchedBinaries {
		if path, err := remote.LookPath(name); err == nil {
			f.Binaries[name] = path
		}
	}
	var errs [5]error
	f.Hostname, errs[0] = os.Hostname()
	f.System, errs[1] = repo.System{}.Inspect(ctx)
	f.Network, errs[2] = gatherNetwork()
	if f.State, errs[3] = state.OnHost.Load(); errs[3] == nil {
		f.Identity = gatherIdentity(f.State)
	}
	if f.Systemd {
		f.Units, errs[4] = systemd.Show(ctx, remote.Exec, watchedUnits...)
		f.NoProxy = proxies(ctx, "containerd.service", "docker.service", "kubelet.service")
	}
	f.Clock = time.Now()
	return f, errors.Join(errs[:]...)
}

// readText returns a small file without the space around it, or "" if it cannot be read.
func readText(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Busy reports whether a host has been short of processor time, or held up by its disks, over the last minute.
var Busy = remote.NewProc("facts.busy", func(context.Context, struct{}, io.Reader) (bool, error) {
	return busy(readText("/proc/loadavg"), readText("/proc/pressure/io"), runtime.NumCPU()), nil
})

// busy takes a file that the kernel lacks for no load. https://docs.kernel.org/accounting/psi.html
func busy(loadAverage, ioPressure string, cores int) bool {
	const (
		busyShareOfCores = 0.8
		stalledPercent   = 20
	)
	var load, stalledLately, stalled float64
	_, _ = fmt.Sscan(loadAverage, &load)
	_, _ = fmt.Sscanf(ioPressure, "some avg10=%f avg60=%f", &stalledLately, &stalled)
	return load >= busyShareOfCores*float64(cores) || stalled >= stalledPercent
}

// Clock returns a host's time.
var Clock = remote.NewProc("facts.clock", func(context.Context, struct{}, io.Reader) (time.Time, error) { return time.Now(), nil })
