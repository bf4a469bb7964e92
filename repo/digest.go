package repo

import (
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"io"
	"strings"
)

var hashes = map[string]func() hash.Hash{"sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New}

// copyChecked copies size bytes, and fails unless they are all there is and have the digest.
func copyChecked(w io.Writer, r io.Reader, digest string, size int64) error {
	algorithm, _, _ := strings.Cut(digest, ":")
	if hashes[algorithm] == nil {
		return fmt.Errorf("%q is not a SHA-256, SHA-384 or SHA-512 digest", digest)
	}
	h := hashes[algorithm]()
	n, err := io.Copy(io.MultiWriter(w, h), io.LimitReader(r, size))
	if err != nil {
		return err
	}
	// Reading to the end also lets a reader that checks as it streams have its say.
	more, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	switch got := fmt.Sprintf("%s:%x", algorithm, h.Sum(nil)); {
	case err != nil:
		return err
	case n < size:
		return fmt.Errorf("it has %d bytes, not %d", n, size)
	case more > 0:
		return fmt.Errorf("it has more than %d bytes", size)
	case got != digest:
		return fmt.Errorf("its digest is %s, not %s", got, digest)
	}
	return nil
}
