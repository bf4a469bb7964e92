//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// TestPartsCalicoRecovery restores and moves a cluster with Calico, which keeps in etcd what it knows of pods' and nodes' addresses.
func TestPartsCalicoRecovery(t *testing.T) {
	needParts(t, calicoYAML)
	s := newScenario(t, "", 3, upstream.Kubernetes)
	node2, node3 := s.Hosts[1], s.Hosts[2]
	writeFile := func() {
		writeRoles(t, s.Hosts, "control-plane: [node1], worker: [node1, node2, node3]", "  network: {plugin: calico, calico: {vxlanMode: Always}}\n  kubernetes: {nodelocaldns: false}\n")
	}
	writeFile()
	s.build(t, upstream.Manifest{}, "cluster.yaml")
	s.install("-y").Must(t)
	wantWorking := func(t *testing.T) {
		t.Helper()
		s.greet(t, "node2", "node3")
		s.greet(t, "node3", "node1")
		check(t, s.Eventually(time.Minute, func() error { return s.unbookedPod(t) }))
		s.wantSettled(t)
	}
	move := func(t *testing.T) {
		t.Helper()
		writeFile()
		s.timed(t, moveArgs...)
		equal(t, "Calico's pods", s.get(t, "{.items[*].status.containerStatuses[0].ready}", "pods", "-n", "kube-system", "-l", "k8s-app=calico-node"), "true true true")
		wantWorking(t)
	}
	wantWorking(t)

	require(t, "a restore in place, from before two hosts' restart", func(t *testing.T) {
		s.Hosts[0].Run("systemctl", "start", "backup-etcd.service").Must(t)
		for _, h := range s.Hosts[:2] {
			check(t, h.Restart())
		}
		s.awaitRecovery(t, s.Hosts[:2]...)
		s.greet(t, "node2", "node1")
		untouched := s.probeAddress(t, "node3")
		s.timed(t, "restore", "--in-place", "-f", "cluster.yaml", "-y")
		wantWorking(t)
		equal(t, "the address of a pod that kept running", s.probeAddress(t, "node3"), untouched)
	})
	require(t, "all go to another subnet", func(t *testing.T) {
		for i, h := range s.Hosts {
			check(t, h.Renumber(fmt.Sprint(lab.OtherSubnet, 11+i)))
			check(t, h.Restart())
		}
		move(t)
		s.wantNoTrace(t, "10.77.0.")
	})
	t.Run("two workers change places", func(t *testing.T) {
		s.swapAddresses(t, node2, node3)
		move(t)
	})
}

// unbookedPod names a running pod whose address Calico has not booked for it.
func (s *scenario) unbookedPod(t *testing.T) error {
	t.Helper()
	var blocks struct {
		Items []struct {
			Spec struct {
				CIDR        netip.Prefix
				Allocations []*int
				Attributes  []struct{ Secondary struct{ Pod string } }
			}
		}
	}
	check(t, json.Unmarshal([]byte(s.cluster.Kubectl("get", "ipamblocks", "-o", "json").Must(t)), &blocks))
	booked := map[string]string{}
	for _, block := range blocks.Items {
		address := block.Spec.CIDR.Addr()
		for _, i := range block.Spec.Allocations {
			if i != nil {
				booked[address.String()] = block.Spec.Attributes[*i].Secondary.Pod
			}
			address = address.Next()
		}
	}
	for pod := range strings.FieldsSeq(s.get(t, "{range .items[*]}{.metadata.name}={.status.podIP} {end}", "pods", "-A", "--field-selector", "status.phase=Running,spec.hostNetwork=false")) {
		if name, address, _ := strings.Cut(pod, "="); booked[address] != name {
			return fmt.Errorf("%s has %s, which is booked for %q", name, address, booked[address])
		}
	}
	return nil
}
