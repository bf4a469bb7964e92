package settings

import (
	"fmt"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/amend"
)

func TestForeignFlags(t *testing.T) {
	live := amend.Values{
		"--by-hand": "1", "--changed": "1", "--kubeadms": "1", "--left-the-file": "1", "--initial-cluster": "a,b", "--audit-log-maxage": "30", "container/probes": "x",
		amend.GateKey + "X": "true",
	}
	spelt, known := amend.Values{"--changed": "2", "--kubeadms": "1", "--new": "1", "--initial-cluster": "a"}, amend.Values{"--left-the-file": "1"}
	for fromKubeKey, want := range map[bool]string{false: "[--audit-log-maxage --by-hand --changed featureGate/X]", true: "[--by-hand --changed]"} {
		if got := fmt.Sprint(foreignFlags(live, spelt, known, fromKubeKey)); got != want {
			t.Errorf("from KubeKey %t: got %s", fromKubeKey, got)
		}
	}
}
