package imagearchive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"kkbundle.dev/kkbundle/internal/oci"
)

// Error is why an archive cannot be used, in parts that fit a table.
type Error struct {
	// Kind is two or three words, which errors of one kind share.
	Kind, Detail, Fix string
}

func (e *Error) Error() string { return e.Detail + "; " + e.Fix }

// errAbsent marks a file that the archive names and does not hold.
var errAbsent = errors.New("is missing")

func notAnArchive(what string) error {
	return &Error{"not an image archive", what, "give what docker save, podman save, ctr images export or skopeo copy writes, or an OCI layout"}
}

func unsupported(err error) error {
	return &Error{"unsupported archive", err.Error(), "write it again with a current docker save or skopeo copy, with fewer images if it has many"}
}

// explain takes for damage whatever is not known to be something else, since each decompressor has its own errors for that.
func explain(err error) error {
	const again = "copy the archive again, or save the image again"
	_, explained := errors.AsType[*Error](err)
	system, isSystem := errors.AsType[*fs.PathError](err)
	switch {
	case isSystem && system.Op == "write":
		return &Error{"no room", "its temporary copy cannot be written: " + system.Error(), "make room there, or use another --cache-dir"}
	case err == nil, explained, isSystem, errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded), errors.Is(err, xz.ErrMemlimit):
		limits := fmt.Sprintf("%d MiB for zstd and %d MiB for xz", maxWindow>>20, xz.DefaultDictMax>>20)
		return &Error{"unsupported archive", "its compression takes more memory than the limit of " + limits, "decompress it first"}
	case errors.Is(err, oci.ErrSchema1):
		return unsupported(err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return &Error{"damaged archive", "it is cut short: " + err.Error(), again}
	}
	return &Error{"damaged archive", err.Error(), again}
}
