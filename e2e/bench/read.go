package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
)

func verify(ctx context.Context, b *bench) error {
	w, err := b.bundled(ctx)
	if err != nil {
		return err
	}
	took, err := b.race(ctx, b.verifying(w), contender{"openssl", func(ctx context.Context) (cost, error) {
		took, output, err := b.timed(ctx, []string{"openssl", "dgst", "-sha256", w.bundle()})
		if err == nil && !strings.Contains(output, w.bundleSum) {
			err = fmt.Errorf("it printed %q, and the bundle's hash is %s", output, w.bundleSum)
		}
		return took, err
	}})
	if err != nil {
		return err
	}
	b.record(share("verify", took[0].wall, "openssl", took[1].wall, 0.8))
	return b.checkDamageIsFound(ctx, w.bundle())
}

func (b *bench) verifying(w *workload) contender {
	return contender{"verify", func(ctx context.Context) (cost, error) {
		took, _, err := b.timed(ctx, []string{b.kkbundle, "verify", "-a", w.bundle()})
		return took, err
	}}
}

// checkDamageIsFound flips a bit in the middle of a bundle, expects verify to say so, and flips it back.
func (b *bench) checkDamageIsFound(ctx context.Context, bundle string) error {
	const exitDamaged = 3
	if err := flipBit(bundle); err != nil {
		return err
	}
	_, _, err := b.execute(ctx, []string{b.kkbundle, "verify", "-a", bundle})
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitDamaged {
		return flipBit(bundle)
	}
	return errors.Join(errors.New("verify did not report a flipped bit"), err, flipBit(bundle))
}

func flipBit(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	var middle [1]byte
	if _, err := f.ReadAt(middle[:], info.Size()/2); err != nil {
		return err
	}
	_, err = f.WriteAt([]byte{middle[0] ^ 1}, info.Size()/2)
	return err
}

func (b *bench) inspecting(w *workload) contender {
	return contender{"inspect", func(ctx context.Context) (cost, error) {
		took, output, err := b.timed(ctx, []string{b.kkbundle, "inspect", "-a", w.bundle(), "--json"})
		if err != nil {
			return took, err
		}
		var index struct {
			Images []struct {
				Reference string
				Digest    digest.Digest
			}
		}
		if err := json.Unmarshal([]byte(output), &index); err != nil {
			return took, err
		}
		listed := map[string]digest.Digest{}
		for _, m := range index.Images {
			listed[m.Reference] = m.Digest
		}
		for _, m := range w.images {
			if listed[m.at(origin)] != m.index.Digest {
				return took, fmt.Errorf("it does not list %s with its digest", m.at(origin))
			}
		}
		return took, nil
	}}
}

// serving times serve from its start until it has given the last image's index. It then pulls that image's blobs.
func (b *bench) serving(w *workload) contender {
	return contender{"serve", func(ctx context.Context) (took cost, err error) {
		cmd := b.command(ctx, b.kkbundle, "serve", "-a", w.bundle(), "--listen", "127.0.0.1:0")
		cmd.Stderr = b.log
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return took, err
		}
		start := time.Now()
		if err := cmd.Start(); err != nil {
			return took, err
		}
		defer func() {
			_ = cmd.Process.Kill() // it may have ended by itself
			_ = cmd.Wait()
			took.add(cmd.ProcessState)
		}()
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		_, address, listening := strings.Cut(strings.TrimSpace(line), " on http://")
		if !listening {
			return took, fmt.Errorf("it printed %q in place of its address", line)
		}
		m := w.images[len(w.images)-1]
		err = expect(ctx, http.MethodGet, m.url(address, "manifests", tag), m.index)
		took.wall = time.Since(start)
		for _, d := range m.blobs {
			err = errors.Join(err, expect(ctx, http.MethodGet, m.url(address, "blobs", d.Digest.String()), d))
		}
		return took, err
	}}
}
