//go:build integration

package artifact_test

import (
	"path/filepath"
	"testing"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/fault"
)

// Each use of an encrypted key takes 1 GiB of memory.
func TestEncryptedKeysAreMinisigns(t *testing.T) {
	password := func(s string) func() (string, error) { return func() (string, error) { return s, nil } }
	key, err := artifact.GenerateKey()
	must(t, err)
	secret, public, err := key.Files("sesame")
	must(t, err)
	path := writeTemp(t, "our.key", secret)
	dir := filepath.Dir(path)

	_, err = artifact.LoadPrivateKey(path, password("barley"))
	wantError(t, err, fault.Invalid, "password is wrong")
	made := sample(t)
	made.Options.SignKey, err = artifact.LoadPrivateKey(path, password("sesame"))
	must(t, err)
	publicPath := writeTemp(t, "our.pub", public)
	must(t, verifyFile(t, made.Write(), artifact.OpenOptions{PublicKey: publicPath}))

	runTool(t, dir, "minisign", "-v")
	runTool(t, dir, "sh", "-c", "echo sesame | minisign -S -s our.key -m our.key 2>&1")
	runTool(t, dir, "minisign", "-V", "-p", publicPath, "-m", "our.key")
}
