package osconfig

import (
	"fmt"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/installer/internal/state"
)

func TestWhoseClocksAreSetFirst(t *testing.T) {
	for name, c := range map[string]struct {
		servers string
		skew    time.Duration
		joined  int
		want    string
	}{
		"all clocks are right":              {"[time.test]", 9 * time.Second, 0, "[] []"},
		"one is wrong":                      {"[time.test]", -time.Hour, 0, "[] [cp1 cp2 w1]"},
		"there is no server":                {"[]", -time.Hour, 0, "[] []"},
		"a host passes the time on":         {"[cp2, time.test]", time.Hour, 0, "[cp2] [cp1 w1]"},
		"a host is the only source":         {"[cp2]", time.Hour, 0, "[] [cp1 w1]"},
		"a node joins a cluster":            {"[time.test]", time.Hour, 2, "[] [w1]"},
		"running nodes are left to keep up": {"[time.test]", time.Hour, 3, "[] []"},
	} {
		s := newSite(t, "system: {ntpServers: "+c.servers+"}")
		s.Hosts[2].Skew = c.skew
		for _, h := range s.Hosts[:c.joined] {
			h.Facts.State.Membership = state.Joined
		}
		clocks := NewClocks(s)
		if got := fmt.Sprint(site.Names(clocks.Servers), site.Names(clocks.Clients)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
