package builder

import (
	"fmt"
	"path/filepath"

	"kkbundle.dev/kkbundle/internal/diskspace"
)

// spareSpace covers the index, the framing, and whatever else is writing to the disk.
const spareSpace = 16 << 20

// checkSpace counts programs at their full size, since how far they shrink is not known yet.
func (b *builder) checkSpace() error {
	const cacheFix = "use --no-cache or another --cache-dir, or run kkbundle cache prune"
	size, download := b.totals()
	dir := filepath.Dir(b.Output)
	if err := diskspace.Require(dir, size+spareSpace); err != nil {
		return fmt.Errorf("not enough space for the bundle: %w; make room, or choose another -o", err)
	}
	if b.cache == nil || download == 0 {
		return nil
	}
	what := "the cache"
	if b.cache.SharesVolume(dir) {
		what, download = "both the cache and the bundle", download+size
	}
	if err := diskspace.Require(b.CacheDir, download+spareSpace); err != nil {
		return fmt.Errorf("not enough space for %s: %w; %s", what, err, cacheFix)
	}
	return nil
}
