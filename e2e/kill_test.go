//go:build e2e

package e2e

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// A killTarget is a cluster whose install is disturbed.
type killTarget struct {
	name, file string
	// finished, if set, checks the effects that only this cluster has.
	finished func(t *testing.T)
}

// TestKill ends an install with SIGKILL again and again, until a run gets through. Between them, its two clusters have every step.
func TestKill(t *testing.T) {
	s := newScenario(t, "", 2, upstream.Kubernetes)
	s.build(t, upstream.Manifest{Images: []string{upstream.HAProxy}})
	targets := killTargets(t, s)
	t.Run("step", func(t *testing.T) { killInEachStep(t, s, targets) })
	t.Run("moment", func(t *testing.T) { killAtMoments(t, s, targets) })
}

// killInEachStep kills each run as it enters a step in which none has been killed. A run may finish a short step
// while it is being killed in another, so the clusters are made anew until no step is left.
func killInEachStep(t *testing.T, s *scenario, targets []killTarget) {
	const mostClusters = 10
	var wanted, killed []string
	left := func() []string {
		return slices.DeleteFunc(slices.Clone(wanted), func(step string) bool { return slices.Contains(killed, step) })
	}
	for i := 0; i < len(targets) || len(left()) > 0; i++ {
		if i == mostClusters {
			t.Fatalf("no run was killed in %q", left())
		}
		target := targets[i%len(targets)]
		target.prepare(t, s)
		wanted = append(wanted, plannedSteps(t, s)...)
		target.install(t, s, func(run *lab.Process, _ time.Duration) bool {
			for _, line := range progressLine.FindAllStringSubmatch(run.Output(), -1) {
				if step := line[1]; !slices.Contains(killed, step) {
					killed = append(killed, step)
					return true
				}
			}
			return false
		})
	}
	t.Logf("kills in %d steps were recovered from", len(killed))
}

// killAtMoments kills each run at a seeded time after its first change. The times grow, so that the longest step is got through.
func killAtMoments(t *testing.T, s *scenario, targets []killTarget) {
	const moments = 20
	random := rand.New(rand.NewPCG(1, 4))
	kills := 0
	for i := 0; kills < moments; i++ {
		target := targets[i%len(targets)]
		target.prepare(t, s)
		longest := 6 * time.Second
		next := time.Duration(random.Int64N(int64(longest)))
		target.install(t, s, func(_ *lab.Process, working time.Duration) bool {
			if working <= next {
				return false
			}
			kills++
			longest += 2 * time.Second
			next = time.Duration(random.Int64N(int64(longest)))
			return true
		})
	}
	t.Logf("%d kills at random moments were recovered from", kills)
}

func killTargets(t *testing.T, s *scenario) []killTarget {
	plain := lab.ClusterFile(s.Hosts...)
	const extras = `  controlPlaneEndpoint: {internalLoadbalancer: haproxy}
  system:
    preInstall: [{name: first, bash: touch /root/first}]
    postClusterInstall: [{name: second, bash: touch /root/second}]
    postInstall: [{name: third, bash: touch /root/third}]
`
	return []killTarget{{
		name: "two control planes with stacked etcd",
		file: strings.Replace(plain, "control-plane: [node1]", "control-plane: [node1, node2]", 1),
	}, {
		name: "etcd as a service, and a worker with haproxy",
		file: withEtcdService(plain) + extras + configMapAddon(t, "notice", "state"),
		finished: func(t *testing.T) {
			s.Hosts[1].Run("ls", "first", "second", "third").Must(t)
			equal(t, "the addon", s.get(t, "{.data.state}", "configmap", "notice"), "applied")
		},
	}}
}

func (k killTarget) prepare(t *testing.T, s *scenario) {
	t.Helper()
	t.Log(k.name)
	check(t, s.Renew())
	forgetRuns(t)
	write(t, "cluster.yaml", k.file)
}

var progressLine = regexp.MustCompile(`(?m)^ *[\d.:ms]+ node\d+: ([a-z-]+): .*$`)

func plannedSteps(t *testing.T, s *scenario) (steps []string) {
	t.Helper()
	var planned struct{ Plan []struct{ Step string } }
	check(t, json.Unmarshal([]byte(s.install("--dry-run", "--json").Must(t)), &planned))
	if len(planned.Plan) == 0 {
		t.Fatal("the plan has no steps")
	}
	for _, p := range planned.Plan {
		steps = append(steps, p.Step)
	}
	return steps
}

// A killSwitch is asked every few milliseconds, with the time since the run's first change, whether to kill it now.
type killSwitch func(run *lab.Process, working time.Duration) bool

// install runs the install until one run is not killed, and checks the cluster.
func (k killTarget) install(t *testing.T, s *scenario, due killSwitch) {
	t.Helper()
	var earlier []string
	for {
		result := runUntil(s.startInstall(t), due)
		wantAuthorities(t, s.Hosts[0], earlier)
		if result.Code != -1 {
			result.Must(t)
			break
		}
		earlier = authorities(t, s.Hosts[0])
	}
	equal(t, "nodes", s.get(t, readiness, "nodes"), "node1=True node2=True")
	s.wantDNS(t)
	lacks(t, "node2's connections to the node that it joined through", s.Hosts[1].Sh("ss -tnp dst "+s.Hosts[0].Address+":6443").Must(t), "kubelet")
	wantNoReset(t, read(t, installLog))
	if k.finished != nil {
		k.finished(t)
	}
	s.install("--dry-run").Want(t, 0, nothingToDo)
}

func runUntil(run *lab.Process, due killSwitch) lab.Result {
	started := time.Now()
	for {
		select {
		case <-run.Done():
			return run.Wait()
		case <-time.After(5 * time.Millisecond):
		}
		if !progressLine.MatchString(run.Output()) {
			started = time.Now()
		} else if due(run, time.Since(started)) {
			return run.Kill()
		}
	}
}
