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

// Card 0 is on 10.77.0.0/24, and card 1 on 10.78.0.0/24.
func cardAddress(card, last int) string { return fmt.Sprintf("10.%d.0.%d", 77+card, last) }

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
	for card := range 2 {
		// A bridge without an address of its own takes a port's, which changes as hosts come and go.
		err := ip(bridgeNamespace,
			fmt.Sprintf("link add br%d address 02:00:00:00:%02x:01 up type bridge", card, card),
			fmt.Sprintf("addr add %s/24 dev br%d", cardAddress(card, 1), card))
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) namespace() string { return bridgeNamespace + "-" + h.Name }

func (h *Host) port(card int) string { return fmt.Sprintf("%s-%d", h.Name, card) }

func (h *Host) secondCardFile() string { return filepath.Join(h.dir, "second-card") }

func (h *Host) plug(card int) error {
	err := ip(bridgeNamespace, fmt.Sprintf("link add %s up master br%d type veth peer eth%d address 02:00:00:00:%02x:%02x netns %s",
		h.port(card), card, card, card, h.octet, h.namespace()))
	if err != nil {
		return err
	}
	return ip(h.namespace(), fmt.Sprintf("link set eth%d up", card), fmt.Sprintf("addr add %s/24 dev eth%d", cardAddress(card, h.octet), card))
}

func (h *Host) disconnect() error {
	// The kernel frees a deleted namespace's links later, and a restart needs their names at once.
	for card := range 2 {
		_ = ip(bridgeNamespace, "link delete "+h.port(card)) // it may not be there
	}
	return deleteNamespace(h.namespace())
}

// AddCard gives a host in namespaces eth1, on a second bridge, and returns its address. The card survives restarts.
func (h *Host) AddCard() (string, error) {
	if err := h.plug(1); err != nil {
		return "", err
	}
	return cardAddress(1, h.octet), os.WriteFile(h.secondCardFile(), nil, 0o600)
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
