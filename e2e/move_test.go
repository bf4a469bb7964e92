//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

var moveArgs = []string{"move", "-f", "cluster.yaml", "-y"}

// keeper has a volume on node4, and never writes to it again.
const keeper = `apiVersion: v1
kind: PersistentVolume
metadata: {name: keeper}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  local: {path: /data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node4]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: keeper}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, volumeName: keeper}
---
apiVersion: v1
kind: Pod
metadata: {name: keeper}
spec:
  containers: [{name: keeper, image: IMAGE, imagePullPolicy: Always, command: [sleep, "86400"], volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: keeper}}]
`

func (s *scenario) inKeeper(t *testing.T, script string) (output string) {
	t.Helper()
	check(t, s.Eventually(lab.Timeout, func() error {
		result := s.cluster.Kubectl("exec", "keeper", "--", "sh", "-c", script)
		output = strings.TrimSpace(result.Stdout)
		return result.Err()
	}))
	return output
}

// wantNoTrace checks that no setting on a host, and nothing that the API says of the cluster's own parts, has an old address.
func (s *scenario) wantNoTrace(t *testing.T, old ...string) {
	t.Helper()
	// A member that stays keeps the list that it first started with, which etcd reads only when it has no data.
	const settings = `grep -sv ^ETCD_INITIAL_CLUSTER= /etc/etcd.env; cat /etc/hosts /etc/kubernetes/{*.conf,kubeadm-config.yaml,manifests/*} /etc/kkbundle/* /etc/kubekey/*/*.{json,cfg} \
		/etc/systemd/system/{kubelet,etcd}.service.d/* /root/.kube/config 2>/dev/null; ip route; iptables-save -t filter; true`
	for _, h := range s.Hosts {
		lacks(t, "the settings of "+h.Name, h.Run("bash", "-c", settings).Must(t), old...)
	}
	for _, file := range []string{"apiserver.crt", "etcd/peer.crt"} {
		if text := s.Hosts[0].Run("cat", "/etc/kubernetes/pki/"+file); text.Err() == nil {
			lacks(t, file, fmt.Sprint(firstCertificate(t, text.Stdout).IPAddresses), old...)
		}
	}
	check(t, s.Eventually(time.Minute, func() error {
		text := s.get(t, "{.items[*].status.addresses}{.items[*].status.podIP} {.items[*].data}{.items[*].subsets}", "nodes,pods,configmaps,endpoints", "-n", "kube-system") +
			s.get(t, "{.subsets}", "endpoints", "kubernetes")
		if i := slices.IndexFunc(old, func(address string) bool { return strings.Contains(text, address) }); i >= 0 {
			return fmt.Errorf("the API still has %s:\n%s", old[i], text)
		}
		return nil
	}))
}

func (s *scenario) swapAddresses(t *testing.T, a, b *lab.Host) {
	t.Helper()
	first, second := a.Address, b.Address
	check(t, a.Renumber(second))
	check(t, b.Renumber(first))
	for _, h := range s.Hosts {
		h.Run("ip", "neigh", "flush", "all").Must(t)
	}
	s.Run("ip", "neigh", "flush", "all").Must(t)
	check(t, os.Remove(lab.Path(".ssh", "known_hosts")))
}

// TestMoveStacked ships a cluster with kubeadm's etcd and haproxy. TestMoveService does so with etcd as a service, kube-vip and ufw.
func TestMoveStacked(t *testing.T) { testMove(t, false) }
func TestMoveService(t *testing.T) { testMove(t, true) }

func testMove(t *testing.T, service bool) {
	s := newScenario(t, "", 4, upstream.Kubernetes)
	node2, node3, node4 := s.Hosts[1], s.Hosts[2], s.Hosts[3]
	writeFile := func() {
		file := threeControlPlanes(s.Hosts, service)
		if service {
			file += "  controlPlaneEndpoint: {internalLoadbalancer: kube-vip, address: " + strings.TrimSuffix(node4.Address, "14") + "100}\n"
		}
		write(t, "cluster.yaml", file)
	}
	writeFile()
	manifest := upstream.Manifest{Images: []string{upstream.HAProxy}}
	if service {
		manifest.Images = []string{upstream.KubeVIP}
		check(t, node2.InstallPackages("ufw"))
		node2.Sh("ufw allow ssh; ufw --force enable").Must(t)
	}
	s.build(t, manifest)
	s.install("-y").Must(t)
	s.Kkbundle(moveArgs...).Want(t, 0, nothingToDo)
	check(t, s.Eventually(lab.Timeout, func() error { return s.cluster.Apply(strings.ReplaceAll(keeper, "IMAGE", s.cluster.Image)) }))
	s.inKeeper(t, "echo written before >/data/kept")
	wantWorking := func(t *testing.T) {
		t.Helper()
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1", "node2", "node3", "node4")
		s.wantSecret(t, "default")
		equal(t, "the volume", s.inKeeper(t, "cat /data/kept"), "written before")
		s.greet(t, "node4", "node2")
		s.wantSettled(t)
		s.Kkbundle(moveArgs...).Want(t, 0, nothingToDo)
	}

	require(t, "all go to another subnet", func(t *testing.T) {
		cidrs := s.get(t, "{.items[*].spec.podCIDR}", "nodes")
		s.cluster.Kubectl("create", "secret", "generic", "kept", "--from-literal=text="+keptSecret).Must(t)
		for _, h := range s.Hosts { // The Secret is the last write before the power goes.
			check(t, h.Stop())
		}
		var boots errgroup.Group // Each waits a minute for its old subnet.
		for i, h := range s.Hosts {
			check(t, h.Renumber(fmt.Sprint(lab.OtherSubnet, 11+i)))
			boots.Go(h.Restart)
		}
		check(t, boots.Wait())
		writeFile()
		s.install("--dry-run").Want(t, 4, "run 'kkbundle move'")
		s.Kkbundle("status", "-f", "cluster.yaml").Want(t, 1, "run 'kkbundle move'")
		write(t, "mixed.yaml", strings.NewReplacer(node2.Address, node3.Address, node3.Address, node2.Address).Replace(read(t, "cluster.yaml")))
		s.Kkbundle("move", "-f", "mixed.yaml", "-y").Want(t, 4, "it is the node node3")
		s.Kkbundle(append(moveArgs, "--dry-run")...).Want(t, 0, "node1 moves from 10.77.0.11 to 10.79.0.11")
		s.timed(t, moveArgs...)
		equal(t, "the pods' CIDRs", s.get(t, "{.items[*].spec.podCIDR}", "nodes"), cidrs)
		wantWorking(t)
		s.wantNoTrace(t, "10.77.0.")
	})

	require(t, "one moves while the rest serve", func(t *testing.T) {
		p := s.poll(t, "node4")
		old := node3.Address
		check(t, node3.Renumber(lab.OtherSubnet+"33"))
		writeFile()
		result := s.timed(t, moveArgs...)
		result.Want(t, 0, "the other hosts go on serving")
		lacks(t, "the plan", result.Stdout+result.Stderr, "delete node")
		p.wantNoFailure(t)
		wantWorking(t)
		s.wantNoTrace(t, old)
	})

	t.Run("two members change places, and the move is killed at each step", func(t *testing.T) {
		s.swapAddresses(t, node2, node3)
		writeFile()
		for _, step := range []string{"claim", "stop", "files", "etcd-relay", "etcd-members", "etcd-direct", "start", "pods"} {
			s.killAt(t, ": "+step+": ", moveArgs...)
		}
		s.install("--dry-run").Want(t, 4, "'kkbundle move' is unfinished")
		s.Kkbundle(moveArgs...).Must(t)
		wantWorking(t)
	})
}
