package main

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestWrongArchivesAreNoticed(t *testing.T) {
	describe := func(content string) ocispec.Descriptor {
		return ocispec.Descriptor{Digest: digest.FromString(content), Size: int64(len(content))}
	}
	index, layer := describe("index"), describe("layer")
	w := &workload{images: []image{{index: index, blobs: []ocispec.Descriptor{layer}}}}
	for complaint, files := range map[string]map[digest.Digest]string{
		"":               {index.Digest: "index", layer.Digest: "layer"},
		"lacks 1":        {index.Digest: "index"},
		"has the digest": {index.Digest: "index", layer.Digest: "LAYER"},
	} {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		for name, content := range files {
			_ = archive.WriteHeader(&tar.Header{Name: "blobs/sha256/" + name.Encoded(), Size: int64(len(content))})
			_, _ = io.WriteString(archive, content)
		}
		if err := archive.Close(); err != nil {
			t.Fatal(err)
		}
		if err := w.checkArchive(&data); (err == nil) != (complaint == "") || err != nil && !strings.Contains(err.Error(), complaint) {
			t.Errorf("want %q, got %v", complaint, err)
		}
	}
}

func TestSummaryTakesMedianTimeAndPeakMemory(t *testing.T) {
	got := summarise([]cost{{wall: 9, memory: 1}, {wall: 1, memory: 7}, {wall: 2, memory: 3}})
	if got.wall != 2 || got.memory != 7 || median([]time.Duration{8, 2, 4, 100}) != 6 {
		t.Errorf("%+v", got)
	}
}

func TestMissedTargetFails(t *testing.T) {
	b := &bench{}
	b.record(share("a", 7, "peer", 10, 0.8), faster("b", 1, "peer", 12, 12), share("c", 20, "peer", 10, 0), atMost("d", 0, "uploads", 0))
	if err := b.printResults(io.Discard); err != nil {
		t.Error(err)
	}
	b.record(share("a", 9, "peer", 10, 0.8), faster("b", 1, "peer", 11, 12), atMost("d", 1, "uploads", 0))
	var table strings.Builder
	if err := b.printResults(&table); err == nil || strings.Count(table.String(), "MISSED") != 3 {
		t.Errorf("%v\n%s", err, table.String())
	}
}
