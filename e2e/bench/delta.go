package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// deltaSize compares a delta with the bytes that are new in it, when three images of the standard workload are replaced by three others.
func deltaSize(ctx context.Context, b *bench) (err error) {
	const replaced = 3
	w, err := b.workload(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.remove("base.tar.gz", "delta.tar.gz", "cache")) }()
	old := &workload{images: w.images[:len(w.images)-replaced]}
	next := &workload{images: w.images[replaced:]}
	if err := b.buildPart(ctx, w, old.images, "-o", "base.tar.gz"); err != nil {
		return err
	}
	if err := b.buildPart(ctx, w, next.images, "-o", "delta.tar.gz", "--base", "base.tar.gz"); err != nil {
		return err
	}
	// A registry that has the base must need nothing but the delta.
	_, err = b.intoEmptyRegistry(ctx, next, func(address string) (cost, error) {
		took, _, err := b.execute(ctx, b.pushCommand("base.tar.gz", address), b.pushCommand("delta.tar.gz", address))
		return took, err
	})
	if err != nil {
		return err
	}
	delta, err := os.Stat(b.path("delta.tar.gz"))
	if err != nil {
		return err
	}
	var changed int64
	had := old.contents()
	for digest, size := range next.contents() {
		if _, ok := had[digest]; !ok {
			changed += size
		}
	}
	ratio := float64(delta.Size()) / float64(changed)
	b.record(result{
		work:     "a delta",
		measured: fmt.Sprintf("%d kB: %.4f × what changed (%d kB)", delta.Size()/1000, ratio, changed/1000),
		target:   "at most 1.01",
		met:      ratio <= 1.01,
	})
	return nil
}

// buildPart builds a bundle of some of a workload's images.
func (b *bench) buildPart(ctx context.Context, w *workload, images []image, flags ...string) error {
	var references []string
	for _, m := range images {
		references = append(references, m.at(origin))
	}
	spec := fmt.Sprintf("  arches: [%s]\n  images: [%s]\n", strings.Join(standardShape.platforms, ", "), strings.Join(references, ", "))
	if err := os.WriteFile(b.path("part.yaml"), []byte(manifestHeader+spec), 0o644); err != nil {
		return err
	}
	_, _, err := b.execute(ctx, append([]string{b.kkbundle, "build", "-m", "part.yaml", "--cache-dir", "cache", "--mirror", origin + "=" + w.source.address}, flags...))
	return err
}
