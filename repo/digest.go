package repo

import (
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
)

var hashes = map[string]func() hash.Hash{"sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

// mismatch is content that was read well, and is wrong.
type mismatch struct{ error }

// copyChecked copies a file, and fails unless it has the digest and, if that is not -1, the size.
func copyChecked(w io.Writer, r io.Reader, digest string, size int64) error {
	algorithm, _, _ := strings.Cut(digest, ":")
	if hashes[algorithm] == nil {
		return mismatch{errors.New("that has no SHA-256, SHA-384 or SHA-512 hash of it")}
	}
	limit := size
	if size < 0 {
		limit = catalog.MaxIndex
	}
	h := hashes[algorithm]()
	// Reading past the end also lets a reader that checks as it streams have its say.
	n, err := io.Copy(io.MultiWriter(w, h), io.LimitReader(r, limit+1))
	switch got := fmt.Sprintf("%s:%x", algorithm, h.Sum(nil)); {
	case err != nil:
		return err
	case n < size:
		return mismatch{fmt.Errorf("it has %d bytes, not %d", n, size)}
	case n > limit:
		return mismatch{fmt.Errorf("it has more than %d bytes", limit)}
	case got != digest:
		return mismatch{fmt.Errorf("its digest is %s, not %s", got, digest)}
	}
	return nil
}
