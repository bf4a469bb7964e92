package preflight

import (
	"slices"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/testutil/bundletest"
)

func TestFilesTakeRoomUntilTheyArePlaced(t *testing.T) {
	c := bare(t, 2, "system: {files: [{name: model, path: /data/, role: worker}], preInstall: [{bash: 'true', role: etcd, materials: [model]}]}")
	c.Bundle = bundletest.New(t).File(artifact.File{Path: artifact.UserFilePath("model"), Component: artifact.UserFile}, []byte("weights")).Open()
	want := func(host int, want ...write) {
		t.Helper()
		if got := c.fileWrites(c.Hosts[host]); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	want(0, write{dir: "/var/lib/kkbundle/hooks", size: 7})
	c.Hosts[1].Facts.State.Archives = map[string]state.Archive{"placed:/data/model": {SHA256: "an earlier version's"}}
	want(1, write{dir: "/data", size: 7})
	c.Hosts[1].Facts.State.Archives["placed:/data/model"] = state.Archive{SHA256: c.Bundle.Index().Files[0].SHA256}
	want(1)
}
