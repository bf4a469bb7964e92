package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
	"kkbundle.dev/kkbundle/manifest"
)

// Most scenarios run seldom, so their files are checked here, where no lab is needed.
func TestScenarioFilesAreValid(t *testing.T) {
	paths, err := filepath.Glob("testdata/*/cluster.yaml")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %q: %v", paths, err)
	}
	clusters := map[string]string{"ClusterFile": lab.ClusterFile(&lab.Host{Name: "node1", Address: "10.77.0.11"})}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		clusters[path] = string(content)
	}
	for name, content := range clusters {
		if _, _, err := manifest.ParseCluster(name, []byte(content), manifest.ClusterOptions{}); err != nil {
			t.Error(err)
		}
	}
	if _, warnings, err := manifest.ParseManifest("Manifest", []byte(upstream.Manifest{}.YAML())); err != nil || len(warnings) > 0 {
		t.Errorf("error %v, warnings %v", err, warnings)
	}
}
