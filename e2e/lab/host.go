package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab/internal/sys"
)

// droppedCapabilities would let a host act on the kernel and the clock of this machine.
const droppedCapabilities = "-sys_time,-sys_boot,-sys_module,-sys_rawio"

// Host is a bare Debian 12 server. Root logs in with Key.
type Host struct {
	Name    string // node1, node2, ...
	Address string // 10.77.0.11, 10.77.0.12, ...

	lab   *Lab
	dir   string
	octet int
}

func (l *Lab) host(number int) *Host {
	name := "node" + strconv.Itoa(number)
	return &Host{Name: name, Address: cardAddress(0, 10+number), lab: l, dir: filepath.Join(stateDir, name), octet: 10 + number}
}

func (h *Host) createDisk() error {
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
	return nil
}

// cgroups names one folder in each hierarchy, below this process's own, so that its limits still apply.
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

func (h *Host) powerOn() error {
	rootFS, err := h.lab.Upstream.RootFS(h.lab.ctx)
	if err != nil {
		return err
	}
	if err := h.connect(); err != nil {
		return err
	}
	console, err := os.Create(filepath.Join(h.dir, "console"))
	if err != nil {
		return err
	}
	defer console.Close()
	cmd := exec.Command("bash", filepath.Join(stateDir, "boot.sh"), h.dir, rootFS, namespacePath(h.namespace()))
	cmd.Env = []string{"PATH=" + systemPath, "DROPPED_CAPABILITIES=" + droppedCapabilities}
	cmd.Dir = "/"
	cmd.Stdout, cmd.Stderr = console, console
	sys.Isolate(cmd, h.lab.options.Keep)
	if err := cmd.Start(); err != nil {
		return err
	}
	pid := cmd.Process.Pid
	record := fmt.Sprintln(pid, startTime(pid))
	go func() { _ = cmd.Wait() }() // a host ends by being killed
	return os.WriteFile(filepath.Join(h.dir, "pid"), []byte(record), 0o600)
}

// startTime tells a process from a later one with its number. It is empty for one that has ended.
func startTime(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ""
	}
	const state, started = 0, 19 // counted from after the program's name, which may hold spaces
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if fields[state] == "Z" {
		return ""
	}
	return fields[started]
}

// pid returns the process that holds the host's namespaces, or 0 if the host is stopped.
func (h *Host) pid() int {
	record, err := os.ReadFile(filepath.Join(h.dir, "pid"))
	if err != nil {
		return 0
	}
	var pid int
	var started string
	if _, err := fmt.Sscan(string(record), &pid, &started); err != nil || startTime(pid) != started {
		return 0
	}
	return pid
}

func (h *Host) awaitBoot() error {
	err := h.lab.Eventually(2*time.Minute, func() error {
		if h.pid() == 0 {
			return nil
		}
		// is-system-running would also wait for an etcd that has no quorum.
		return h.Run("systemctl", "is-active", "multi-user.target").Err()
	})
	if err == nil && h.pid() == 0 {
		err = errors.New("it has ended")
	}
	if err != nil {
		console, _ := os.ReadFile(filepath.Join(h.dir, "console"))
		return fmt.Errorf("%s did not boot: %w\n%s", h.Name, err, console)
	}
	return nil
}

// Stop cuts the host's power. Its disk is kept.
func (h *Host) Stop() error {
	if pid := h.pid(); pid != 0 {
		if err := sys.KillGroup(pid); err != nil && h.pid() != 0 {
			return fmt.Errorf("stopping %s: %w", h.Name, err)
		}
	}
	groups, err := os.ReadFile(filepath.Join(h.dir, "cgroups"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A cgroup can be removed only once its processes have ended, so this waits for them too.
	deadline := time.Now().Add(time.Minute)
	for group := range strings.Lines(string(groups)) {
		for {
			err := removeCgroup(strings.TrimSpace(group))
			if err == nil {
				break
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("stopping %s: %w", h.Name, err)
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
	return h.disconnect()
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
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

// Restart boots the host from its disk, after cutting its power if it is running.
func (h *Host) Restart() error {
	if err := h.Stop(); err != nil {
		return err
	}
	if err := h.powerOn(); err != nil {
		return err
	}
	return h.awaitBoot()
}
