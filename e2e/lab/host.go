package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"kkbundle.dev/kkbundle/e2e/lab/internal/sys"
)

// Host is a bare Debian server, in namespaces or in a virtual machine. Root logs in with Key.
type Host struct {
	Name    string // node1, node2, ...
	Address string // 10.77.0.11, 10.77.0.12, ...

	lab     *Lab
	dir     string
	octet   int
	machine machine
}

// A machine is what a host runs in.
type machine interface {
	createDisk() error
	// connect plugs it into the bridge, and returns the command that runs it until its power is cut.
	connect() (*exec.Cmd, error)
	// enter returns the command line that runs c inside it.
	enter(c Command) ([]string, error)
	// release frees what it held while it ran.
	release() error
}

func (l *Lab) host(number int) *Host {
	name := "node" + strconv.Itoa(number)
	h := &Host{Name: name, Address: nicAddress(0, 10+number), lab: l, dir: filepath.Join(stateDir, name), octet: 10 + number}
	if address, err := os.ReadFile(h.addressFile()); err == nil {
		h.Address = string(address)
	}
	h.machine = namespaces{h}
	machine := vm{Host: h}
	text, _ := os.ReadFile(h.guestFile())
	if _, err := fmt.Sscan(string(text), &machine.guest, &machine.cores); err == nil {
		h.machine = machine
	}
	return h
}

func (h *Host) powerOn() error {
	cmd, err := h.machine.connect()
	if err != nil {
		return err
	}
	console, err := os.Create(filepath.Join(h.dir, "console"))
	if err != nil {
		return err
	}
	defer console.Close()
	cmd.Dir = "/"
	cmd.Stdout = console
	cmd.Stderr = console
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
	const state, started = 0, 19 // counted from after the binary's name, which may hold spaces
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if fields[state] == "Z" {
		return ""
	}
	return fields[started]
}

// pid returns the process that runs the host, or 0 if the host is stopped.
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
	err := h.lab.Eventually(Timeout, func() error {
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

// Stop cuts the host's power. A virtual machine loses what it had not yet written to its disk.
func (h *Host) Stop() error {
	if pid := h.pid(); pid != 0 {
		if err := sys.KillGroup(pid); err != nil && h.pid() != 0 {
			return fmt.Errorf("stopping %s: %w", h.Name, err)
		}
	}
	return errors.Join(h.machine.release(), h.disconnect())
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
