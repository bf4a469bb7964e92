package catalog_test

import (
	"fmt"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
	"kkbundle.dev/kkbundle/manifest"
)

func TestABundleToDeployGetsHelmAndNothingElse(t *testing.T) {
	c := catalogtest.Cluster(t, "kubernetes: {version: v1.34.3}\naddons: [{name: web, sources: {chart: {path: web}}}]")
	c.AddonsOnly = true
	locked := &artifact.Index{Files: []artifact.File{{Component: artifact.Helm, Version: "v3.10.0"}}}
	for name, from := range map[string]struct {
		m *manifest.Manifest
		c *manifest.Cluster
	}{
		"a Cluster's chart":  {manifest.ForAddons(c), c},
		"a Manifest's chart": {catalogtest.Manifest(t, "charts: [{name: web, localPath: web}]"), nil},
	} {
		added, err := catalog.Complete(from.m, from.c, catalog.Options{Locked: locked})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(added.Components, added.Images, added.Networks, added.Warnings); got != "[{helm v3.10.0 charts}] [] [] []" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
