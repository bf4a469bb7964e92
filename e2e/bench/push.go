package main

import (
	"context"
	"errors"
	"fmt"
	"os"
)

func push(ctx context.Context, b *bench) error {
	w, err := b.bundled(ctx)
	if err != nil {
		return err
	}
	var uploads int64
	contenders := []contender{{"kkbundle", func(ctx context.Context) (cost, error) {
		return b.intoEmptyRegistry(ctx, w, func(address string) (cost, error) {
			took, _, err := b.timed(ctx, b.pushCommand(w.bundle(), address))
			if err != nil {
				return took, err
			}
			l := newLink(address)
			defer l.Close()
			_, _, err = b.execute(ctx, b.pushCommand(w.bundle(), l.address()))
			uploads += l.uploads.Load()
			return took, err
		})
	}}}
	for _, p := range []peer{crane, skopeo} {
		defer func() { _ = b.remove(p.name + ".tar") }() // What is left goes with b.dir.
		commands, err := b.packCommands(ctx, p, w, w.source.address, p.name)
		if err == nil {
			_, _, err = b.execute(ctx, commands...)
		}
		if err := errors.Join(err, b.remove(p.name)); err != nil {
			return err
		}
		contenders = append(contenders, contender{p.name, func(ctx context.Context) (cost, error) {
			return b.intoEmptyRegistry(ctx, w, func(address string) (cost, error) { return b.unpackAndPush(ctx, p, w, address) })
		}})
	}
	took, err := b.race(ctx, contenders...)
	if err != nil {
		return err
	}
	b.record(
		share("push", took[0].wall, "crane", took[1].wall, 0.6),
		share("", took[0].wall, "skopeo", took[2].wall, 0),
		atMost("", took[0].written/megabyte, fmt.Sprintf("MB of scratch disk (crane %d)", took[1].written/megabyte), 0),
		atMost("push again", uploads, "uploads", 0))
	return nil
}

func (b *bench) pushCommand(bundle, address string) []string {
	return []string{b.kkbundle, "push", "-a", bundle, "--to", address, "--plain-http"}
}

func (b *bench) pushing(w *workload) contender {
	return contender{"push", func(ctx context.Context) (cost, error) {
		return b.intoEmptyRegistry(ctx, w, func(address string) (cost, error) {
			took, _, err := b.timed(ctx, b.pushCommand(w.bundle(), address))
			return took, err
		})
	}}
}

func (b *bench) unpackAndPush(ctx context.Context, p peer, w *workload, address string) (cost, error) {
	program, err := b.programs.Binary(ctx, p.name)
	if err != nil {
		return cost{}, err
	}
	commands, err := p.push(program, w.images, address, b.path(p.name))
	if err := errors.Join(err, os.MkdirAll(b.path(p.name), 0o755)); err != nil {
		return cost{}, err
	}
	took, _, err := b.timed(ctx, append([][]string{{"tar", "xf", p.name + ".tar", "-C", p.name}}, commands...)...)
	return took, errors.Join(err, b.remove(p.name))
}

// intoEmptyRegistry gives push a new registry, and checks that this has the workload afterwards.
func (b *bench) intoEmptyRegistry(ctx context.Context, w *workload, push func(address string) (cost, error)) (cost, error) {
	target, err := b.startRegistry(ctx, b.path("target"))
	if err != nil {
		return cost{}, err
	}
	took, err := push(target.address)
	if err == nil {
		err = checkRegistry(ctx, target.address, w.images)
	}
	b.logf("the registry used %s of CPU for:", seconds(target.stop()))
	return took, errors.Join(err, b.remove("target"))
}
