//go:build integration

package settings

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/amend"
	"kkbundle.dev/kkbundle/installer/internal/kubeadm"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/host"
	nt "kkbundle.dev/kkbundle/internal/needs/needstest"
)

// TestAmendingGivesWhatKubeadmWrites takes the files of each real kubeadm from plain settings to many and back.
func TestAmendingGivesWhatKubeadmWrites(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("kubeadm's --rootfs needs root")
	}
	conn, err := host.Local(t.Context(), Procs...)
	must(t, err)
	defer conn.Close()
	for _, program := range nt.Programs(t, "kubeadm") {
		out, err := exec.CommandContext(t.Context(), program, "version", "-o", "short").Output()
		must(t, err)
		version := release(strings.TrimSpace(string(out)))
		t.Run(version, func(t *testing.T) {
			drafts := map[string]drafted{}
			for name, path := range map[string]string{amend.APIServer: "", "kube-controller-manager": "", "kubelet": kubeletConfig} {
				// written returns the part for some settings, and its file as kubeadm writes it.
				written := func(spec string) (*Settings, part, files) {
					s := settingsOf(t, version, spec)
					p, phase := part{name: name, path: site.StaticPods + "/" + name + ".yaml", open: amend.Pod, wish: s.wishes.Cluster.OfPod(name)}, "control-plane all"
					if path != "" {
						p, phase = part{name: name, path: path, open: amend.Fields, wish: s.wishes.Kubelet}, "kubelet-start"
					}
					config, err := kubeadm.Init(s.Input, kubeadm.Node{Host: s.Input.Cluster.Host("cp1")}, kubeadm.Secrets{})
					must(t, err)
					result, known := drafts[name+spec]
					if !known {
						result, err = draftProc.Call(t.Context(), conn, draft{program, version[:strings.LastIndex(version, ".")], strings.Fields(phase), config, p.path})
						must(t, err)
						drafts[name+spec] = result
					}
					if slices.Contains(result.Unknown, "noSuchField") != (spec == many) {
						t.Errorf("unknown fields: %q", result.Unknown)
					}
					p.spell = func(context.Context) (amend.Values, error) { return valuesOf(t, p.open, result.Text), nil }
					return s, p, files{p.path: result.Text}
				}
				s, p, have := written(plain)
				_, was, changes, err := s.amended(t.Context(), p, have, record{})
				if must(t, err); len(changes) > 0 {
					t.Errorf("%s: just written, and yet: %q", name, changes)
				}
				for _, spec := range []string{many, plain} {
					s, p, want := written(spec)
					have, was, changes, err = s.amended(t.Context(), p, have, was)
					must(t, err)
					got, wanted := valuesOf(t, p.open, have[p.path]), valuesOf(t, p.open, want[p.path])
					for _, key := range got.Differing(wanted) {
						t.Errorf("%s after %q: still to %s", name, changes, amend.Describe(key, got, wanted))
					}
					// An upgrade writes the file afresh.
					for _, r := range []record{was, {}} {
						if next, _, changes, err := s.amended(t.Context(), p, want, r); err != nil || !maps.Equal(next, want) {
							t.Errorf("%s: kubeadm's own file needs %q, %v", name, changes, err)
						}
					}
				}
			}
		})
	}
}
