//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
)

// polled is an ordinary web service: two replicas that are asked whether they are ready, and serve on while their endpoints are withdrawn.
const polled = `apiVersion: apps/v1
kind: Deployment
metadata: {name: polled}
spec:
  replicas: 2
  selector: {matchLabels: {app: polled}}
  template:
    metadata: {labels: {app: polled}}
    spec:
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [NODES]}]}]
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: polled}}}}
      containers:
        - name: web
          image: IMAGE
          command: [sh, -c, 'mkdir -p /www; echo answered >/www/index.html; httpd -p 8080 -h /www; trap exit TERM; sleep 86400 & wait']
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 5}
          lifecycle: {preStop: {exec: {command: [sleep, "4"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: polled}
spec:
  selector: {app: polled}
  ports: [{port: 80, targetPort: 8080}]
`

// pollScript prints a line for each request to the address in $1, whose answer must hold $2. There is no second try.
const pollScript = `while :; do
	answer=$(timeout 5 bash -c 'exec 3<>/dev/tcp/$0/80 && printf "GET / HTTP/1.0\r\n\r\n" >&3 && cat <&3' "$1" 2>&1)
	[[ $answer == *"$2"* ]] && echo ok || echo "failed at $(date +%T): ${answer//$'\n'/ }"
	sleep 0.25
done`

// A poller asks a Service four times a second.
type poller struct {
	process *lab.Process
	counted int
}

// poll starts two replicas that may run on the named nodes, and polls their Service from the last of those, which must stay in the cluster.
func (s *scenario) poll(t *testing.T, nodes ...string) *poller {
	t.Helper()
	yaml := strings.NewReplacer("NODES", strings.Join(nodes, ", "), "IMAGE", s.cluster.Image).Replace(polled)
	check(t, s.Eventually(lab.Timeout, func() error { return s.cluster.Apply(yaml) }))
	s.await(t, "2", "{.status.readyReplicas}", "deployment", "polled")
	from := s.Hosts[slices.IndexFunc(s.Hosts, func(h *lab.Host) bool { return h.Name == nodes[len(nodes)-1] })]
	return startPoller(t, from, s.get(t, "{.spec.clusterIP}", "service", "polled"), "answered")
}

// startPoller polls port 80 of an address from a host, until the test ends. An answer that lacks want has failed.
func startPoller(t *testing.T, from *lab.Host, address, want string) *poller {
	t.Helper()
	p := &poller{process: from.Start(lab.Command{Args: []string{"bash", "-c", pollScript, "poll", address, want}, Timeout: time.Hour})}
	t.Cleanup(func() { p.process.Kill() })
	// kube-proxy takes a moment over a new Service.
	check(t, p.process.WaitFor("ok\n"))
	p.counted = strings.Index(p.process.Output(), "ok\n")
	return p
}

// wantNoFailure checks the polls since it was last called, and that they still go on.
func (p *poller) wantNoFailure(t *testing.T) {
	t.Helper()
	seen := len(p.process.Output())
	for len(p.process.Output()) == seen {
		select {
		case <-p.process.Done():
			t.Fatalf("the polling has ended: %v", p.process.Wait().Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
	output := p.process.Output()
	lines := output[p.counted:]
	p.counted = len(output)
	if failed := strings.ReplaceAll(lines, "ok\n", ""); failed != "" {
		t.Errorf("%d of %d polls failed:\n%s", strings.Count(failed, "\n"), strings.Count(lines, "\n"), failed)
	} else {
		t.Logf("all %d polls were answered", strings.Count(lines, "\n"))
	}
}

// failures returns the lines of the polls that have failed since wantNoFailure.
func (p *poller) failures() []string {
	return slices.DeleteFunc(strings.Split(p.process.Output()[p.counted:], "\n"), func(line string) bool { return !strings.HasPrefix(line, "failed") })
}
