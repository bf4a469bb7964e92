package installer

import (
	"fmt"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/facts"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/installer/internal/state"
	"kkbundle.dev/kkbundle/manifest"
)

func TestOnlyAFirstInstallIsRearranged(t *testing.T) {
	order := func(membership state.Membership, kind site.RegistryKind) string {
		lead := &site.Host{Name: "a", Facts: &facts.Facts{State: &state.State{Membership: membership}}}
		s := &site.Site{Spec: new(manifest.ClusterSpec), Hosts: []*site.Host{lead}, Lead: lead, Registry: site.Registry{Kind: kind, Hosts: []*site.Host{lead}}}
		var all steps
		for _, name := range []string{"packages", "registry", "push", "runtime", "kubernetes", "pull", "init"} {
			all = append(all, step{Name: name, Hosts: names{"a", "b"}})
		}
		var words []string
		for _, s := range founding(s, all) {
			word := fmt.Sprint(s.Name, ":", strings.Join(s.Hosts, ""))
			if s.Beside != "" {
				word = "(" + word + ")"
			}
			words = append(words, strings.Join(append(s.After, word), ">"))
		}
		return strings.Join(words, " ")
	}
	const nodes = "runtime:a (pull:a) kubernetes:a pull>runtime:b (pull:b) kubernetes:b init:ab"
	for got, want := range map[string]string{
		order(state.Joining, site.Embedded): "(registry:ab) (push:ab) packages:ab " + nodes,
		order("", site.Harbor):              "packages:ab registry:ab push:ab " + nodes,
		order(state.Joined, site.Embedded):  "packages:ab registry:ab push:ab runtime:ab kubernetes:ab pull:ab init:ab",
	} {
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
