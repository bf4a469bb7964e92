package settings

import (
	"context"
	"maps"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/amend"
	"kkbundle.dev/kkbundle/installer/internal/control"
	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/needs"
	"kkbundle.dev/kkbundle/internal/needs/kubeyaml"
)

var (
	// joinFlags tell a member of etcd how it first joined.
	joinFlags = []string{"--initial-cluster", "--initial-cluster-state"}
	// kubeKeyFlags are KubeKey's own choices, for which kkbundle has its own.
	kubeKeyFlags = []string{
		amend.GateKey, "--audit-log-max", "--audit-webhook-config-file", "--experimental-cluster-signing-duration", "--etcd-certfile", "--etcd-keyfile",
	}
)

// Edits returns, as "pod --flag", the flags of a control plane's pods that come neither from the Cluster file,
// now or earlier, nor from kubeadm. Writing the pods anew would lose them. s must be at the installed release.
func Edits(ctx context.Context, s *site.Site, h *site.Host) (edits []string, _ error) {
	c := control.New(s)
	// The bundle need not have that release's images, and no flag depends on them.
	c.Input.Image = func(role needs.Role) string { return "any.invalid/coredns/" + string(role) + ":3.5.0" }
	set := New(c)
	for _, name := range control.StaticPods(s, h) {
		path := control.StaticPod{Name: name}.Path()
		have, err := converge.Read(ctx, h.Conn, path)
		if err != nil {
			return nil, err
		}
		objects, _ := kubeyaml.Parse(have[path])
		if len(objects) == 0 {
			continue
		}
		spelt, err := set.spell(ctx, h, path, amend.Pod, control.ManifestPhase(name)...)
		if err != nil || spelt == nil {
			return nil, err
		}
		known := amend.Values{}
		if name != "etcd" {
			maps.Copy(known, set.wishes.Cluster.OfPod(name).Values)
		}
		maps.Copy(known, onHost(h, h.Facts.State, name).Applied)
		for _, flag := range foreignFlags(amend.Pod(objects[0]).Values(), spelt, known, s.Record.KubeKey != nil) {
			edits = append(edits, name+" "+amend.Label(flag))
		}
	}
	return edits, nil
}

func foreignFlags(live, spelt, known amend.Values, fromKubeKey bool) []string {
	return slices.DeleteFunc(live.Differing(spelt), func(key string) bool {
		_, isLive := live[key]
		_, isKnown := known[key]
		isFlag := strings.HasPrefix(key, "--") || strings.HasPrefix(key, amend.GateKey)
		return !isLive || isKnown || !isFlag || slices.Contains(joinFlags, key) ||
			fromKubeKey && slices.ContainsFunc(kubeKeyFlags, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}
