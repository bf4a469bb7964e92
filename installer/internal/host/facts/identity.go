package facts

import (
	"cmp"
	"net/netip"
	"regexp"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
)

// The files that say who a host is in its cluster.
const (
	kubeletDropIn = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf"
	etcdEnv       = "/etc/etcd.env"
)

// Identity is the name and the addresses that a host's kubelet and etcd are set up with. It is zero on a host that has neither.
type Identity struct {
	Name string
	IPs  []netip.Addr
}

var (
	etcdName    = regexp.MustCompile(`(?m)^ETCD_NAME=["']?etcd-([^\s"']+)`)
	etcdAddress = regexp.MustCompile(`(?m)^ETCD_ADVERTISE_CLIENT_URLS=["']?https://\[?([\da-f.:]+?)\]?:\d+(?:["',]|$)`)
	nodeName    = regexp.MustCompile(`--hostname-override=([^\s"']+)`)
	nodeIPs     = regexp.MustCompile(`--node-ip=([^\s"']+)`)
)

// IdentityIn reads the kubelet's drop-in and etcd's environment file, either of which may be empty.
func IdentityIn(dropIn, env string) (id Identity) {
	find := func(pattern *regexp.Regexp, text string) string {
		if match := pattern.FindStringSubmatch(text); match != nil {
			return match[1]
		}
		return ""
	}
	// etcd's name comes first, since it keeps the capitals that its certificates' files have.
	id.Name = cmp.Or(find(etcdName, env), find(nodeName, dropIn))
	for text := range strings.SplitSeq(cmp.Or(find(nodeIPs, dropIn), find(etcdAddress, env)), ",") {
		if ip, err := netip.ParseAddr(text); err == nil {
			id.IPs = append(id.IPs, ip)
		}
	}
	return id
}

// gatherIdentity passes over leftovers, and over what a first install may still correct.
func gatherIdentity(st *state.State) Identity {
	var dropIn, env string
	if st.Membership == state.Joined {
		dropIn = readText(kubeletDropIn)
	}
	if st.Done[state.EtcdVoted] != "" {
		env = readText(etcdEnv)
	}
	return IdentityIn(dropIn, env)
}
