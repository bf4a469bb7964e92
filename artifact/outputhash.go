package artifact

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"sync"

	"kkbundle.dev/kkbundle/artifact/internal/parts"
)

// outputHasher hashes each output file for the checksum file. Entries are written out of order, so it
// follows in the background as far as there is no gap, while the data is still in the page cache.
type outputHasher struct {
	out  *parts.Writer
	done sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	ready   map[int64]int64 // the end of each written range, by its start
	at      int64
	hashes  []hash.Hash
	err     error
}

func newOutputHasher(out *parts.Writer) *outputHasher {
	h := &outputHasher{out: out, ready: map[int64]int64{}}
	h.changed = sync.NewCond(&h.mu)
	h.done.Go(h.follow)
	return h
}

func (h *outputHasher) follow() {
	buffer := make([]byte, 512<<10)
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.err == nil {
		end, ok := h.ready[h.at]
		if !ok {
			h.changed.Wait()
			continue
		}
		inPart := h.at % h.out.PartSize()
		if inPart == 0 {
			h.hashes = append(h.hashes, sha256.New())
		}
		piece := buffer[:min(int64(len(buffer)), end-h.at, h.out.PartSize()-inPart)]

		h.mu.Unlock()
		_, err := h.out.ReadAt(piece, h.at)
		h.hashes[len(h.hashes)-1].Write(piece)
		h.mu.Lock()

		delete(h.ready, h.at)
		if h.at += int64(len(piece)); h.at < end {
			h.ready[h.at] = end
		}
		if err != nil {
			h.err = err
		}
		h.changed.Broadcast()
	}
}

// written says that the bytes from start up to end are final.
func (h *outputHasher) written(start, end int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ready[start] = end
	h.changed.Broadcast()
}

// sums waits for all that was written, in which there must be no gap, and returns each file's hash so far.
func (h *outputHasher) sums(ctx context.Context) ([]string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.ready) > 0 && h.err == nil {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		h.changed.Wait()
	}
	if h.err != nil {
		return nil, h.err
	}
	sums := make([]string, len(h.hashes))
	for i, sum := range h.hashes {
		sums[i] = hex.EncodeToString(sum.Sum(nil))
	}
	return sums, nil
}

func (h *outputHasher) stop() {
	h.mu.Lock()
	h.err = context.Canceled
	h.changed.Broadcast()
	h.mu.Unlock()
	h.done.Wait()
}
