package runtimes

import (
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/facts"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/needs"
	nt "kkbundle.dev/kkbundle/internal/needs/needstest"
	"kkbundle.dev/kkbundle/registry"
)

// The flags are those of cri-dockerd's cmd/cri/options/options.go and config/options.go.
func TestCRIDockerdUnit(t *testing.T) {
	c := nt.Cluster(t, "kubernetes: {containerManager: docker}")
	index := nt.Index(t, nt.Manifest(t, "kubernetesDistributions: [{version: v1.30.3}]"), c, needs.Options{})
	s := &site.Site{Cluster: c, Spec: &c.Spec}
	s.Record.Decisions = nt.Decide(t, c, index)
	s.Selection, s.Registry.Destination.Naming = needs.Select(index, s.Record.Decisions), registry.NamingFor(c, "registry.test")
	set, err := runtime{s}.criDockerd(t.Context(), &site.Host{Facts: &facts.Facts{Arch: "amd64"}})
	if err != nil || set.Archives[0].Source == nil {
		t.Fatalf("got %+v, %v", set, err)
	}
	nt.Contains(t, string(set.Files[0].Content), "Type=notify", "\nExecStart=/usr/bin/cri-dockerd --container-runtime-endpoint=unix:///var/run/cri-dockerd.sock "+
		"--network-plugin=cni --pod-infra-container-image=registry.test/library/pause:3.9\n")
}
