package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
)

func (w *workload) bundle() string { return filepath.Join(w.dir, "bundle.tar.gz") }

// build makes the workload's bundle anew from the registry at host, with whatever the folder "cache" holds.
func (b *bench) build(ctx context.Context, w *workload, host string) (cost, error) {
	if err := os.RemoveAll(w.bundle()); err != nil {
		return cost{}, err
	}
	took, _, err := b.timed(ctx, []string{b.kkbundle, "build", "-m", w.manifest(), "-o", w.bundle(), "--cache-dir", "cache", "--mirror", origin + "=" + host})
	if err != nil {
		return cost{}, err
	}
	return took, w.checkBundle(w.bundle())
}

// coldBuild is build with an empty cache, which it does not keep.
func (b *bench) coldBuild(ctx context.Context, w *workload, host string) (cost, error) {
	took, err := b.build(ctx, w, host)
	return took, errors.Join(err, b.remove("cache"))
}

// bundled returns the standard workload, with its bundle built.
func (b *bench) bundled(ctx context.Context) (*workload, error) {
	w, err := b.workload(ctx)
	if err == nil && w.bundleSum == "" {
		_, err = b.coldBuild(ctx, w, w.source.address)
	}
	return w, err
}

func buildOnLoopback(ctx context.Context, b *bench) error {
	w, err := b.workload(ctx)
	if err != nil {
		return err
	}
	pack := func(p peer) contender {
		return contender{p.name, func(ctx context.Context) (cost, error) {
			commands, err := b.packCommands(ctx, p, w, w.source.address, p.name)
			if err != nil {
				return cost{}, err
			}
			took, _, err := b.timed(ctx, commands...)
			if err == nil {
				err = w.checkTar(b.path(p.name + ".tar"))
			}
			return took, errors.Join(err, b.remove(p.name, p.name+".tar"))
		}}
	}
	took, err := b.race(ctx,
		contender{"kkbundle, cold", func(ctx context.Context) (cost, error) { return b.build(ctx, w, w.source.address) }},
		contender{"kkbundle, warm", func(ctx context.Context) (cost, error) {
			took, err := b.build(ctx, w, w.source.address)
			return took, errors.Join(err, b.remove("cache"))
		}},
		pack(crane), pack(skopeo))
	if err != nil {
		return errors.Join(err, b.remove("cache"))
	}
	b.record(
		share("build, cold cache", took[0].wall, "crane", took[2].wall, 0.8),
		share("", took[0].wall, "skopeo", took[3].wall, 0),
		share("build, warm cache", took[1].wall, "crane", took[2].wall, 0.5))
	return nil
}

func buildOverSlowLink(ctx context.Context, b *bench) error {
	w, err := b.workload(ctx)
	if err != nil {
		return err
	}
	var connections int64
	ours, err := b.race(ctx, contender{"kkbundle", func(ctx context.Context) (cost, error) {
		l := newLink(w.source.address)
		defer l.Close()
		took, err := b.coldBuild(ctx, w, l.address())
		connections = max(connections, l.count(0))
		return took, err
	}})
	if err != nil {
		return err
	}
	theirs, err := b.packOverSlowLink(ctx, w, crane, skopeo)
	if err != nil {
		return err
	}
	b.record(
		faster("build, slow link", ours[0].wall, "crane", theirs[0].wall, 12),
		faster("", ours[0].wall, "skopeo", theirs[1].wall, 0),
		atMost("", connections, "connections", 16))
	return nil
}

// packOverSlowLink overlaps the peers' runs, which do little but wait. Each has a link of its own,
// and they start far enough apart that no two run tar at once.
func (b *bench) packOverSlowLink(ctx context.Context, w *workload, peers ...peer) ([]cost, error) {
	const apart = 5 * time.Second
	runs := make([][]cost, len(peers))
	group, ctx := errgroup.WithContext(ctx)
	for i, p := range peers {
		runs[i] = make([]cost, b.runs)
		for n := range b.runs {
			l, name := newLink(w.source.address), fmt.Sprint(p.name, n)
			commands, err := b.packCommands(ctx, p, w, l.address(), name)
			group.Go(func() error {
				defer l.Close()
				if err == nil {
					runs[i][n], _, err = b.execute(ctx, commands...)
				}
				if err == nil {
					b.logf("%s: %s", p.name, runs[i][n])
					err = w.checkTar(b.path(name + ".tar"))
				}
				return errors.Join(err, b.remove(name, name+".tar"))
			})
			select {
			case <-ctx.Done():
			case <-time.After(apart):
			}
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	summaries := make([]cost, len(peers))
	for i := range runs {
		summaries[i] = summarise(runs[i])
	}
	return summaries, nil
}
