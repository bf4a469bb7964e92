package catalog_test

import (
	"io"
	"io/fs"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/oci"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

func TestMaterialsThatAreAbsentOrDifferGetAWarning(t *testing.T) {
	c := catalogtest.Cluster(t, "network: {plugin: bridge}\naddons: [{name: app, preInstall: [{bash: 'true', materials: [same, stale, packed, local, absent]}]}]")
	index := catalogtest.Index(t, catalogtest.Manifest(t, "kubernetesDistributions: [{version: v1.34.3}]"), c, catalog.Options{})
	for _, name := range []string{"same", "stale", "packed"} {
		index.Files = append(index.Files, artifact.File{Path: artifact.UserFilePath(name), Component: artifact.UserFile, Size: 2, SHA256: oci.Digest([]byte("v2")).Encoded()})
	}
	for name, content := range map[string]string{"same": "v2", "stale": "v1", "local": "v1"} {
		catalogtest.WriteBeside(t, c, name, content)
	}
	options := catalog.CheckOptions{Open: func(string) (io.ReadCloser, error) { return nil, fs.ErrNotExist }}
	warnings, err := catalog.Check(c, catalogtest.Decide(t, c, index), index, options)
	if err != nil {
		t.Fatal(err)
	}
	catalogtest.Contains(t, strings.Join(warnings, "\n"), "stale differs from the bundle's", "absent is neither in the bundle")
	catalogtest.Lacks(t, strings.Join(warnings, "\n"), "same differs", "packed is", "packed differs", "local is")
}
