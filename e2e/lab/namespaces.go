package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab/internal/sys"
)

// droppedCapabilities would let a host act on the kernel and the clock of this machine.
const droppedCapabilities = "-sys_time,-sys_boot,-sys_module,-sys_rawio"

// namespaces runs Debian 12 on this machine's kernel.
type namespaces struct{ *Host }

func (h namespaces) createDisk() error {
	for _, dir := range []string{"root", "work", "upper/etc"} {
		if err := os.MkdirAll(filepath.Join(h.dir, dir), 0o755); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Join(h.dir, "upper/root/.ssh"), 0o700); err != nil {
		return err
	}
	publicKey, err := os.ReadFile(Key + ".pub")
	if err != nil {
		return err
	}
	groups, err := cgroups(h.namespace())
	if err != nil {
		return err
	}
	for name, content := range map[string]string{
		"cgroups":                         strings.Join(groups, "\n") + "\n",
		"upper/etc/hostname":              h.Name + "\n",
		"upper/etc/hosts":                 "127.0.0.1 localhost\n",
		"upper/etc/resolv.conf":           "",
		"upper/etc/machine-id":            "",
		"upper/root/.ssh/authorized_keys": string(publicKey),
	} {
		if err := os.WriteFile(filepath.Join(h.dir, name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return h.lab.Run("mkfs.ext4", "-q", "-O", "^has_journal", filepath.Join(h.dir, "data.disk"), "40G").Err()
}

// cgroups names one directory in each hierarchy, below this process's own, so that its limits still apply.
func cgroups(name string) ([]string, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var groups []string
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount := "/sys/fs/cgroup"
		switch {
		case exists(mount + "/cgroup.controllers"):
		case fields[1] == "":
			mount += "/unified"
		default:
			mount += "/" + strings.TrimPrefix(fields[1], "name=")
		}
		if exists(mount) {
			groups = append(groups, filepath.Join(mount, fields[2], name))
		}
	}
	return groups, nil
}

// connect gives the host a new network namespace, so that no route or rule survives a restart.
func (h namespaces) connect() (*exec.Cmd, error) {
	rootFS, err := h.lab.Upstream.RootFS(h.lab.ctx)
	if err != nil {
		return nil, err
	}
	if err := createNamespace(h.namespace()); err != nil {
		return nil, err
	}
	if err := h.plug(0); err != nil {
		return nil, err
	}
	if exists(h.secondNICFile()) {
		if err := h.plug(1); err != nil {
			return nil, err
		}
	}
	cmd := exec.Command("bash", filepath.Join(stateDir, "boot.sh"), h.dir, rootFS, namespacePath(h.namespace()))
	cmd.Env = []string{"PATH=" + systemPath, "DROPPED_CAPABILITIES=" + droppedCapabilities}
	return cmd, ip(h.namespace(), h.defaultRoute())
}

func (h namespaces) enter(c Command) ([]string, error) {
	proc := fmt.Sprintf("/proc/%d/", h.pid())
	// Until the host has changed its root, its mount namespace shows this machine's files.
	if !exists(proc + "root/run/lab-host") {
		return nil, fmt.Errorf("%s is not running", h.Name)
	}
	enter := []string{"nsenter", "--pid=" + proc + "ns/pid_for_children", "--mount=" + proc + "ns/mnt"}
	for _, kind := range []string{"net", "uts", "ipc", "cgroup"} {
		enter = append(enter, "--"+kind+"="+proc+"ns/"+kind)
	}
	enter = append(enter, "setpriv", "--bounding-set", droppedCapabilities, "env", "--chdir=/root", "HOME=/root")
	return append(enter, c.Args...), nil
}

func (h namespaces) release() error {
	groups, err := os.ReadFile(filepath.Join(h.dir, "cgroups"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A cgroup can be removed only once its processes have ended, so this waits for them too.
	return sys.Poll(context.Background(), time.Minute, func() (busy error) {
		for group := range strings.Lines(string(groups)) {
			busy = errors.Join(busy, removeCgroup(strings.TrimSpace(group)))
		}
		return busy
	})
}

func removeCgroup(group string) error {
	var dirs []string
	err := filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	if !exists(group) {
		return nil
	}
	for _, dir := range slices.Backward(dirs) {
		// runc freezes a container for a moment, and on cgroup v1 a frozen process outlives SIGKILL.
		// https://docs.kernel.org/admin-guide/cgroup-v1/freezer-subsystem.html
		if state := filepath.Join(dir, "freezer.state"); exists(state) {
			err = errors.Join(err, os.WriteFile(state, []byte("THAWED"), 0))
		}
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
