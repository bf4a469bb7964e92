package lab

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"kkbundle.dev/kkbundle/e2e/lab/internal/sys"
)

const (
	// OperatorAddress is where commands on the bridge come from, and the hosts' default route. It leads nowhere.
	OperatorAddress = "10.77.0.1"

	bridgeNamespace = "kklab"
	maxHosts        = 240
)

// NIC 0 is on 10.77.0.0/24, and NIC 1 on 10.78.0.0/24.
func nicAddress(nic, last int) string { return fmt.Sprintf("10.%d.0.%d", 77+nic, last) }

// OtherSubnet begins the addresses of a second subnet on the first bridge, for hosts that are renumbered.
const OtherSubnet = "10.79.0."

func namespacePath(name string) string { return "/run/netns/" + name }

// ip runs lines of ip(8) commands inside a namespace, or outside for "".
func ip(namespace string, lines ...string) error {
	args := []string{"-batch", "-"}
	if namespace != "" {
		args = append([]string{"-netns", namespace}, args...)
	}
	cmd := exec.Command("ip", args...)
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", lines, err, output)
	}
	return nil
}

func createNamespace(name string) error {
	if err := ip("", "netns add "+name); err != nil {
		return err
	}
	return ip(name, "link set lo up")
}

func deleteNamespace(name string) error {
	if !exists(namespacePath(name)) {
		return nil
	}
	return ip("", "netns delete "+name)
}

func createBridges() error {
	if err := createNamespace(bridgeNamespace); err != nil {
		return err
	}
	for nic := range 2 {
		// A bridge without an address of its own takes a port's, which changes as hosts come and go.
		err := ip(bridgeNamespace,
			fmt.Sprintf("link add br%d address 02:00:00:00:%02x:01 up type bridge", nic, nic),
			fmt.Sprintf("addr add %s/24 dev br%d", nicAddress(nic, 1), nic))
		if err != nil {
			return err
		}
	}
	return ip(bridgeNamespace, "addr add "+OtherSubnet+"1/24 dev br0")
}

func (h *Host) addressFile() string { return filepath.Join(h.dir, "address") }

func (h *Host) defaultRoute() string {
	return "route add default via " + h.Address[:strings.LastIndex(h.Address, ".")] + ".1"
}

// Renumber gives a host in namespaces another address, in its own subnet or in OtherSubnet: at once if it runs, and at every boot.
func (h *Host) Renumber(address string) error {
	h.Address = address
	if err := os.WriteFile(h.addressFile(), []byte(address), 0o600); err != nil || h.pid() == 0 {
		return err
	}
	return ip(h.namespace(), "addr flush dev eth0 scope global", "addr add "+address+"/24 dev eth0", h.defaultRoute())
}

func (h *Host) namespace() string { return bridgeNamespace + "-" + h.Name }

func (h *Host) port(nic int) string { return fmt.Sprintf("%s-%d", h.Name, nic) }

func (h *Host) secondNICFile() string { return filepath.Join(h.dir, "second-card") }

func (h *Host) plug(nic int) error {
	err := ip(bridgeNamespace, fmt.Sprintf("link add %s up master br%d type veth peer eth%d address 02:00:00:00:%02x:%02x netns %s",
		h.port(nic), nic, nic, nic, h.octet, h.namespace()))
	if err != nil {
		return err
	}
	address := h.Address
	if nic > 0 {
		address = nicAddress(nic, h.octet)
	}
	return ip(h.namespace(), fmt.Sprintf("link set eth%d up", nic), fmt.Sprintf("addr add %s/24 dev eth%d", address, nic))
}

func (h *Host) disconnect() error {
	// The kernel frees a deleted namespace's links later, and a restart needs their names at once.
	for nic := range 2 {
		_ = ip(bridgeNamespace, "link delete "+h.port(nic)) // it may not be there
	}
	return deleteNamespace(h.namespace())
}

// AddNIC gives a host in namespaces eth1, on a second bridge, and returns its address. The NIC survives restarts.
func (h *Host) AddNIC() (string, error) {
	if err := h.plug(1); err != nil {
		return "", err
	}
	return nicAddress(1, h.octet), os.WriteFile(h.secondNICFile(), nil, 0o600)
}

// SetLink pulls the host's first cable, or puts it back.
func (h *Host) SetLink(up bool) error {
	state := "down"
	if up {
		state = "up"
	}
	return ip(bridgeNamespace, "link set "+h.port(0)+" "+state)
}

// Dial connects from the bridge to an IP address and port.
func (l *Lab) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	// A name would be resolved on other threads, which are outside the lab.
	if host, _, err := net.SplitHostPort(address); err != nil || net.ParseIP(host) == nil {
		return nil, fmt.Errorf("%q is not an IP address and port", address)
	}
	err = sys.InNetwork(namespacePath(bridgeNamespace), func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
