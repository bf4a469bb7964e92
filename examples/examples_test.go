package examples

import (
	"path/filepath"
	"testing"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/manifest"
)

func TestExamplesAreValid(t *testing.T) {
	t.Setenv("OPS_PASSWORD", "example")
	for dir, hosts := range map[string]int{"one-node": 1, "three-nodes": 3} {
		t.Run(dir, func(t *testing.T) {
			m, warnings, err := manifest.LoadManifest(filepath.Join(dir, "manifest.yaml"))
			if err != nil || len(warnings) > 0 {
				t.Fatalf("error %v, warnings %v", err, warnings)
			}
			c, warnings, err := manifest.LoadCluster(filepath.Join(dir, "cluster.yaml"), manifest.ClusterOptions{})
			if err != nil || len(warnings) > 0 {
				t.Fatalf("error %v, warnings %v", err, warnings)
			}
			if len(c.Spec.Hosts) != hosts {
				t.Errorf("got %d hosts, want %d", len(c.Spec.Hosts), hosts)
			}
			additions, err := catalog.Complete(m, c, catalog.Options{})
			if err != nil || len(additions.Warnings) > 0 {
				t.Errorf("the two files do not fit together: error %v, additions %+v", err, additions)
			}
		})
	}
}

// Its Manifests name files that are yet to be made, so only TestDeliver in e2e reads those.
func TestApplicationsClusterFilesAreValid(t *testing.T) {
	t.Setenv("REGISTRY_PASSWORD", "example")
	for _, name := range []string{"cluster.yaml", "addons.yaml"} {
		_, warnings, err := manifest.LoadCluster(filepath.Join("application", name), manifest.ClusterOptions{AddonsOnly: true})
		if err != nil || len(warnings) > 0 {
			t.Errorf("%s: error %v, warnings %v", name, err, warnings)
		}
	}
}
