//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
)

// This file has what the scenarios share that disturb an install and then run it again.

const installLog = "kkbundle-lab.log"

func (s *scenario) installArgs() []string {
	return []string{"install", "-a", s.bundle, "-f", "cluster.yaml", "-y"}
}

// startInstall starts an install, which does not outlive the test.
func (s *scenario) startInstall(t *testing.T) *lab.Process {
	t.Helper()
	run := s.StartKkbundle(lab.Command{Args: s.installArgs()})
	t.Cleanup(func() { run.Kill() })
	return run
}

// withEtcdService turns a lab.ClusterFile into one whose first host runs etcd as a service.
func withEtcdService(file string) string {
	return strings.NewReplacer("{type: kubeadm}", "{type: kubekey}", "  roleGroups:\n", "  roleGroups:\n    etcd: [node1]\n").Replace(file)
}

// configMapAddon writes a ConfigMap with one key, and returns the lines that add it to a Cluster file.
func configMapAddon(t *testing.T, name, key string) string {
	t.Helper()
	write(t, name+".yaml", fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {%q: applied}\n", name, key))
	return fmt.Sprintf("  addons:\n    - name: %s\n      namespace: default\n      sources: {yaml: {path: [%[1]s.yaml]}}\n", name)
}

var kubeadmRun = regexp.MustCompile(`/usr/local/bin/kubeadm (\w+)`)

// wantNoReset checks that the log shows kubeadm being run, and never to reset.
func wantNoReset(t *testing.T, log string) {
	t.Helper()
	if !kubeadmRun.MatchString(log) {
		t.Error("the log shows no run of kubeadm")
	}
	for _, run := range kubeadmRun.FindAllStringSubmatch(log, -1) {
		if run[1] == "reset" {
			t.Errorf("the log shows %s", run[0])
		}
	}
}

// forgetRuns removes what earlier installs left with the operator.
func forgetRuns(t *testing.T) {
	t.Helper()
	check(t, os.RemoveAll(lab.Path(installLog)))
	check(t, os.RemoveAll(lab.Path("kubeconfig-lab")))
}

// authorities lists the hash and path of each CA certificate that a host has so far.
func authorities(t *testing.T, h *lab.Host) []string {
	t.Helper()
	sums := h.Sh(`for file in /etc/kubernetes/pki/{,etcd/,front-proxy-}ca.crt /etc/ssl/{etcd,registry}/ssl/ca.pem; do
		if [ -s "$file" ]; then sha256sum "$file"; fi
	done`).Must(t)
	return strings.FieldsFunc(sums, func(r rune) bool { return r == '\n' })
}

func wantAuthorities(t *testing.T, h *lab.Host, earlier []string) {
	t.Helper()
	contains(t, "the list of CAs", strings.Join(authorities(t, h), "\n"), earlier...)
}

// askDNS asks the DNS Service for kubernetes.default.svc.cluster.local, and prints the answer's last
// four bytes. Hosts have no DNS client, and a pod with one takes seconds to start. bash's own printf
// would send two packets.
const askDNS = `exec 3<>/dev/udp/10.233.0.10/53
	env printf '\0\1\1\0\0\1\0\0\0\0\0\0\012kubernetes\007default\003svc\007cluster\005local\0\0\1\0\1' >&3
	timeout 2 dd bs=512 count=1 status=none <&3 | tail -c 4 | od -An -tu1 | xargs | tr ' ' .`

// wantDNS checks that cluster DNS answers every host.
func (s *scenario) wantDNS(t *testing.T) {
	t.Helper()
	for _, h := range s.Hosts {
		var answer lab.Result
		check(t, s.Eventually(15*time.Second, func() error {
			answer = h.Sh(askDNS)
			return answer.Err()
		}))
		equal(t, "the API's address, on "+h.Name, answer.Must(t), "10.233.0.1")
	}
}
