package main

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"github.com/opencontainers/go-digest"

	"kkbundle.dev/kkbundle/internal/diskspace"
)

const localSize = 10_000 * megabyte

// A localInput is a large file that a Manifest names by its path.
type localInput struct {
	what, key string
	write     func(io.Writer) error
	hasImage  bool
}

// localInputs takes a docker save file and a plain file, which do not compress, through build, verify and push, once.
func localInputs(ctx context.Context, b *bench) error {
	if err := diskspace.Require(b.dir, 3*localSize); err != nil {
		return fmt.Errorf("%w; choose another -dir", err)
	}
	for _, input := range []localInput{
		{what: "image archive", key: "imageArchives", write: writeDockerSave, hasImage: true},
		{what: "file", key: "files", write: writeNoise},
	} {
		if err := errors.Join(b.carry(ctx, input), b.remove("input", "local.tar.gz", "cache", "target")); err != nil {
			return fmt.Errorf("%s: %w", input.what, err)
		}
	}
	return nil
}

func (b *bench) carry(ctx context.Context, input localInput) error {
	f, err := os.Create(b.path("input"))
	if err != nil {
		return err
	}
	manifest := manifestHeader + "  " + input.key + ": [input]\n"
	if err := errors.Join(input.write(f), f.Close(), os.WriteFile(b.path("local.yaml"), []byte(manifest), 0o644)); err != nil {
		return err
	}
	measure := func(command ...string) error {
		took, _, err := b.timed(ctx, command)
		if err == nil {
			work := fmt.Sprintf("%s, a %d GB %s", command[1], localSize/megabyte/1000, input.what)
			b.record(atMost(work, took.memory/megabyte, "MB of memory; one run, "+seconds(took.wall), memoryLimit))
		}
		return err
	}
	if err := measure(b.kkbundle, "build", "-m", "local.yaml", "-o", "local.tar.gz", "--cache-dir", "cache"); err != nil {
		return err
	}
	if bundle, err := os.Stat(b.path("local.tar.gz")); err != nil || bundle.Size() < localSize {
		return errors.Join(errors.New("the bundle cannot hold its input"), err)
	}
	if err := errors.Join(b.remove("input", "cache"), measure(b.kkbundle, "verify", "-a", "local.tar.gz")); err != nil || !input.hasImage {
		return err
	}
	target, err := b.startRegistry(ctx, b.path("target"))
	if err != nil {
		return err
	}
	defer target.stop()
	return measure(b.pushCommand("local.tar.gz", target.address)...)
}

func writeNoise(w io.Writer) error {
	_, err := io.CopyN(w, rand.NewChaCha8([32]byte{}), localSize)
	return err
}

// writeDockerSave writes an image of one uncompressed layer, as Docker before 25 does.
// The layer is bare noise, since only a runtime unpacks one.
func writeDockerSave(w io.Writer) error {
	archive := tar.NewWriter(w)
	if err := archive.WriteHeader(&tar.Header{Name: "layer.tar", Size: localSize, Mode: 0o644}); err != nil {
		return err
	}
	layer := digest.SHA256.Digester()
	if err := writeNoise(io.MultiWriter(archive, layer.Hash())); err != nil {
		return err
	}
	add := func(name, content string) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o644}); err != nil {
			return err
		}
		_, err := io.WriteString(archive, content)
		return err
	}
	config := fmt.Sprintf(`{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": [%q]}}`, layer.Digest())
	name := digest.FromString(config).Encoded() + ".json"
	manifest := fmt.Sprintf(`[{"Config": %q, "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name, origin+"/team/model:"+tag)
	return errors.Join(add(name, config), add("manifest.json", manifest), archive.Close())
}
