package installer

import (
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
)

func TestTheStateIsWrittenOnlyWhereItDiffers(t *testing.T) {
	current := state.Cluster{ID: "id", Revision: 2}
	for _, c := range []struct {
		name     string
		has      *state.Cluster
		adopting bool
		want     []string
	}{
		{"a fresh host", nil, false, []string{"record the cluster..."}},
		{"an older state", &state.Cluster{ID: "id", Revision: 1}, false, []string{"record the cluster..."}},
		{"the same state", &current, false, nil},
		{"a state that is only presumed", &current, true, []string{"adopt the host from KubeKey..."}},
	} {
		h := &cluster.Host{Adopting: c.adopting, Facts: &facts.Facts{State: &state.State{Cluster: c.has}}}
		clustertest.Equal(t, c.name, clustertest.Plan(recording(h, current, false)), c.want)
	}
}
