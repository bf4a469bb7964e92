//go:build unix

package system

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/testutil/clustertest"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
	"kkbundle.dev/kkbundle/manifest"
)

func withModel(t *testing.T, content string) *artifact.Bundle {
	return bundletest.New(t).File(artifact.File{Path: artifact.UserFilePath("模型.bin"), Component: artifact.UserFile}, []byte(content)).Open()
}

func TestFiles(t *testing.T) {
	const spec, path = "system: {files: [{name: 模型.bin, path: /opt/model, mode: 640, role: worker}]}", "/opt/model"
	carried := func(c *clustertest.Cluster) { c.Bundle = withModel(c.T, "v2") }
	placed := func(c *clustertest.Cluster) {
		carried(c)
		c.Apply(Files(c.Cluster), "w1")
		c.Host("w1").Facts.State.Files[path] = state.File{Part: state.PartSystem}
		c.Host("w1").Facts.State.Archives["placed:"+path] = state.Archive{SHA256: "recorded"}
	}
	plan, written := []string{"install 模型.bin as " + path}, []string{"w1: write " + path}
	clustertest.Test(t, func(c *clustertest.Cluster) cluster.Observer { return Files(c.Cluster) }, []clustertest.Case{
		{Name: "new", Spec: spec, Host: "w1", Given: carried, Plan: plan, Changes: written, Then: func(c *clustertest.Cluster) {
			catalogtest.Contains(c.T, fmt.Sprint(c.On("w1").Mode(path), " ", c.On("w1").Read(path)), "-rw-r----- v2")
		}},
		{Name: "another role", Spec: spec, Host: "cp1", Given: carried},
		{Name: "unchanged", Spec: spec, Host: "w1", Given: placed},
		{Name: "a new version", Spec: spec, Host: "w1", Plan: plan, Changes: written, Given: func(c *clustertest.Cluster) {
			placed(c)
			c.Bundle = withModel(c.T, "v3")
		}},
		{Name: "there already, with another mode", Spec: spec, Host: "w1", Plan: []string{plan[0] + ": its mode is 0600 (the old file is kept..."}, Changes: written,
			Given: func(c *clustertest.Cluster) {
				carried(c)
				c.On("w1").Write(path, "v2")
			}},
		{Name: "no longer listed", Spec: spec, Host: "w1", Plan: []string{"remove " + path}, Changes: []string{"w1: remove " + path}, Given: func(c *clustertest.Cluster) {
			placed(c)
			c.Spec.System.Files = nil
		}},
		{Name: "not in the bundle", Spec: spec, Host: "w1", Error: "the bundle has no file 模型.bin"},
		{Name: "not in an upgrade's bundle", Spec: spec, Host: "w1", Note: "is left as it is", Given: func(c *clustertest.Cluster) {
			placed(c)
			c.Bundle = bundletest.New(c.T).Open()
			c.UpgradePath = &catalog.UpgradePath{}
		}},
		{Name: "another step's", Spec: spec, Host: "w1", Error: "written by another step", Given: func(c *clustertest.Cluster) {
			carried(c)
			c.Host("w1").Facts.State.Files[path] = state.File{Part: state.PartRuntime}
		}},
	})
}

func TestTheBundlesMaterialWinsUnlessAPathIsGiven(t *testing.T) {
	c := &cluster.Cluster{File: catalogtest.Cluster(t, ""), Bundle: withModel(t, "bundled")}
	catalogtest.WriteBeside(t, c.File, "模型.bin", "local")
	for name, want := range map[string]string{"模型.bin": "bundled", "./模型.bin": "local"} {
		var packed bytes.Buffer
		dir := t.TempDir()
		if err := materialsOf(c, manifest.Script{Materials: []string{name}}).pack(&packed); err != nil {
			t.Fatal(err)
		}
		err := unpackMaterials(t.Context(), dir, &packed)
		if got, _ := os.ReadFile(dir + "/模型.bin"); err != nil || string(got) != want {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestAScriptRunsAgainOnlyIfItsMaterialsChange(t *testing.T) {
	fingerprint := func(content string, names ...string) string {
		sum, err := materialsOf(&cluster.Cluster{Bundle: withModel(t, content)}, manifest.Script{Materials: names}).fingerprint("true")
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	if first := fingerprint("v1", "模型.bin"); first != fingerprint("v1", "模型.bin") || first == fingerprint("v2", "模型.bin") {
		t.Error("the fingerprint does not follow the file")
	}
	recorded := sha256.New() // as hosts have it from earlier releases
	recorded.Write([]byte("true"))
	if err := tar.NewWriter(recorded).Close(); err != nil || fingerprint("v1") != fmt.Sprintf("%x", recorded.Sum(nil)) {
		t.Errorf("scripts that have run would run again: %v", err)
	}
}
