package artifact_test

import (
	"bytes"
	"compress/flate"
	"io"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
)

func TestDeflatedIsAWholeStreamOfBareProgramsOnly(t *testing.T) {
	b := sample(t).Open()
	path := artifact.FilePath(artifact.Kubeadm, "v1.34.3", "amd64")
	content, err := io.ReadAll(flate.NewReader(b.Deflated(path)))
	if must(t, err); !bytes.Equal(content, readEntry(t, b, path)) {
		t.Errorf("%s inflates to %q", path, content)
	}
	if b.Deflated(artifact.FilePath(artifact.Etcd, "v3.6.5", "amd64")) != nil || b.Deflated("absent") != nil {
		t.Error("there is a stream for a stored or an absent entry")
	}
}
