//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// A killTarget is a cluster, with what an undisturbed install of it was seen to do.
type killTarget struct {
	name, file string
	// finished, if set, checks the effects that only this cluster has.
	finished func(t *testing.T)

	steps    []string
	duration time.Duration
}

// TestKill ends an install with SIGKILL, and runs it again. Between them, its two clusters have every step.
func TestKill(t *testing.T) {
	const moments = 20
	s := newScenario(t, "", 2, upstream.Kubernetes)
	s.build(t, upstream.Manifest{Images: []string{upstream.HAProxy}})
	targets := killTargets(t, s)
	var steps []string
	for _, target := range targets {
		target.rehearse(t, s)
		for _, step := range target.steps {
			if !slices.Contains(steps, step) {
				steps = append(steps, step)
			}
		}
	}

	t.Run("step", func(t *testing.T) {
		var count killCount
		for i, step := range steps {
			target := targets[i%2]
			if !slices.Contains(target.steps, step) {
				target = targets[1-i%2]
			}
			count.run(t, s, step, func(t *testing.T) {
				target.prepare(t, s)
				run := s.startInstall(t)
				check(t, run.WaitFor(": "+step+": "))
				target.recoverFrom(t, s, run.Kill())
			})
		}
		t.Logf("%d of %d kills were recovered from; there are %d steps", count.recovered, count.tried, len(steps))
	})

	t.Run("moment", func(t *testing.T) {
		var count killCount
		random := rand.New(rand.NewPCG(1, 4))
		for i := range moments {
			target, fraction := targets[i%2], random.Float64()
			count.run(t, s, fmt.Sprintf("%02d", i), func(t *testing.T) { target.recoverFrom(t, s, target.killAt(t, s, fraction)) })
		}
		t.Logf("%d of %d kills at random moments were recovered from", count.recovered, count.tried)
	})
}

func killTargets(t *testing.T, s *scenario) []*killTarget {
	plain := lab.ClusterFile(s.Hosts...)
	const extras = `  controlPlaneEndpoint: {internalLoadbalancer: haproxy}
  system:
    preInstall: [{name: first, bash: touch /root/first}]
    postClusterInstall: [{name: second, bash: touch /root/second}]
    postInstall: [{name: third, bash: touch /root/third}]
`
	return []*killTarget{{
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

type killCount struct{ tried, recovered int }

// run runs one case. Its hosts are gone by the end of the scenario, so their journals are shown at once.
func (c *killCount) run(t *testing.T, s *scenario, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		c.tried++
		t.Cleanup(func() {
			if !t.Failed() {
				c.recovered++
				return
			}
			for _, h := range s.Hosts {
				t.Logf("journals of %s\n%s", h.Name, h.Journals())
			}
		})
		test(t)
	})
}

func (k *killTarget) prepare(t *testing.T, s *scenario) {
	t.Helper()
	check(t, s.Renew())
	forgetRuns(t)
	write(t, "cluster.yaml", k.file)
}

var progressLine = regexp.MustCompile(`(?m)^ *[\d.:ms]+ node\d+: ([a-z-]+): .*$`)

// rehearse times an install. To the plan's steps it adds those whose work only arises during the run.
func (k *killTarget) rehearse(t *testing.T, s *scenario) {
	t.Helper()
	k.prepare(t, s)
	var planned struct{ Plan []struct{ Step string } }
	check(t, json.Unmarshal([]byte(s.install("--dry-run", "--json").Must(t)), &planned))
	if len(planned.Plan) == 0 {
		t.Fatal("the plan has no steps")
	}
	for _, p := range planned.Plan {
		k.steps = append(k.steps, p.Step)
	}
	started := time.Now()
	result := s.install("-y")
	result.Must(t)
	k.duration = time.Since(started)
	for _, line := range progressLine.FindAllStringSubmatch(result.Stderr, -1) {
		k.steps = append(k.steps, line[1])
	}
}

// killAt kills an install after a fraction of its time. One that has ended by then is timed, and done again.
func (k *killTarget) killAt(t *testing.T, s *scenario, fraction float64) lab.Result {
	t.Helper()
	for {
		k.prepare(t, s)
		started, run := time.Now(), s.startInstall(t)
		select {
		case <-run.Done():
		case <-time.After(time.Duration(fraction * float64(k.duration))):
		}
		result := run.Kill()
		if result.Code == -1 {
			return result
		}
		result.Must(t)
		k.duration = time.Since(started)
	}
}

// recoverFrom runs the install again after a kill, and checks the cluster.
func (k *killTarget) recoverFrom(t *testing.T, s *scenario, killed lab.Result) {
	t.Helper()
	killed.Want(t, -1)
	seen := append([]string{"the start"}, progressLine.FindAllString(killed.Stderr, -1)...)
	t.Logf("%s: killed after %s", k.name, strings.TrimSpace(seen[len(seen)-1]))
	earlier := authorities(t, s.Hosts[0])

	s.install("-y").Must(t)
	equal(t, "nodes", s.get(t, readiness, "nodes"), "node1=True node2=True")
	s.wantDNS(t)
	wantAuthorities(t, s.Hosts[0], earlier)
	wantNoReset(t, read(t, installLog))
	if k.finished != nil {
		k.finished(t)
	}
	s.install("--dry-run").Want(t, 0, nothingToDo)
}
