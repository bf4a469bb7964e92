package backup

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"kkbundle.dev/kkbundle/internal/fault"
)

// Backup is a backup that has been read to its end and found whole.
type Backup struct {
	Contents
	// ID is the SHA-256 of its SHA256SUMS, and so of all that it holds.
	ID string
	// SnapshotSize and SnapshotSHA256 describe what Snapshot gives.
	SnapshotSize   int64
	SnapshotSHA256 string

	// Location is the file that it was read from, or HOST:PATH.
	Location string

	file       source
	size       int64
	identities []age.Identity
}

// Open checks all of a backup. Nothing decrypted is written anywhere. The caller must close it.
func Open(ctx context.Context, path string, keys Keys) (*Backup, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fault.Invalid.Wrap(err)
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fault.Invalid.Errorf("%s: it is not a regular file, which is needed since it is read twice", path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return openSource(ctx, path, file, info.Size(), keys)
}

// A source is a file, on this machine or on a host.
type source interface {
	io.ReaderAt
	io.Closer
}

func openSource(ctx context.Context, path string, file source, size int64, keys Keys) (*Backup, error) {
	b := &Backup{Location: path, file: file, size: size, Contents: Contents{Files: map[string][]byte{}}}
	if err := b.load(ctx, keys); err != nil {
		_ = file.Close()
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || ctx.Err() != nil || fault.KindOf(err) != fault.Failed {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return nil, fault.Damaged.Errorf("%s is damaged, or is not a backup: %w\nnothing was changed; use another copy of it", path, err)
	}
	return b, nil
}

// Close closes the file.
func (b *Backup) Close() error { return b.file.Close() }

func (b *Backup) load(ctx context.Context, keys Keys) (err error) {
	if b.identities, err = keys.identitiesFor(io.NewSectionReader(b.file, 0, b.size)); err != nil {
		return err
	}
	stream, err := b.unpacked(ctx)
	if err != nil {
		return err
	}
	if err := b.readEntries(tar.NewReader(stream)); err != nil {
		return err
	}
	// Only here do gzip and age check their own ends. tar pads with zeros.
	rest, err := io.ReadAll(io.LimitReader(stream, maxFile))
	if err != nil {
		return err
	}
	if len(rest) == maxFile || len(bytes.Trim(rest, "\x00")) > 0 {
		return errors.New("something follows its end")
	}
	return b.check()
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

// unpacked returns the tar from its start.
func (b *Backup) unpacked(ctx context.Context) (_ io.Reader, err error) {
	var stream io.Reader = bufio.NewReaderSize(cancellable{ctx, io.NewSectionReader(b.file, 0, b.size)}, 1<<20)
	if b.identities != nil {
		stream, err = age.Decrypt(stream, b.identities...)
		if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
			return nil, fault.Invalid.Errorf("it was not encrypted for this identity or passphrase")
		} else if err != nil {
			return nil, err
		}
	}
	return gzip.NewReader(stream)
}

// checkEntry judges the entry that comes at a place, counted from 1.
func checkEntry(name string, size int64, place int) error {
	path, isFile := strings.CutPrefix(name, filesPrefix)
	limit := int64(maxFile)
	switch {
	case place == 1 && name != headerEntry:
		return fmt.Errorf("it starts with %.100q instead of %s", name, headerEntry)
	case place > maxFiles:
		return fmt.Errorf("a backup holds at most %d files", maxFiles)
	case name == snapshotEntry:
		limit = maxSnapshot
	case isFile && belongsInBackup(path), slices.Contains([]string{headerEntry, sumsEntry, clusterEntry, encryptionEntry}, name):
	default:
		return fmt.Errorf("%.100q has no place in a backup", name)
	}
	if size > limit {
		return fmt.Errorf("%s has %d bytes, and the limit is %d", name, size, limit)
	}
	return nil
}

func (b *Backup) readEntries(archive *tar.Reader) error {
	var (
		sums []byte
		seen []string
	)
	for b.ID == "" {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("it ends before its %s", sumsEntry)
		} else if err != nil {
			return err
		}
		if err := checkEntry(entry.Name, entry.Size, len(seen)+1); err != nil {
			return err
		}
		if entry.Typeflag != tar.TypeReg || slices.Contains(seen, entry.Name) {
			return fmt.Errorf("%s comes twice, or is not a regular file", entry.Name)
		}
		sum, err := b.readEntry(entry, archive, sums)
		if err != nil {
			return fmt.Errorf("%s: %w", entry.Name, err)
		}
		sums = sumLine(sums, sum, entry.Name)
		seen = append(seen, entry.Name)
	}
	if b.SnapshotSHA256 == "" {
		return fmt.Errorf("it has no %s", snapshotEntry)
	}
	if _, err := archive.Next(); !errors.Is(err, io.EOF) {
		return errors.Join(fmt.Errorf("it does not end with its %s", sumsEntry), err)
	}
	return nil
}

// readEntry takes in one entry, and returns its hash. sums lists those before it.
func (b *Backup) readEntry(entry *tar.Header, content io.Reader, sums []byte) (sum []byte, err error) {
	if entry.Name == snapshotEntry {
		sum, err = checkSnapshot(content, entry.Size)
		b.SnapshotSize = entry.Size
		b.SnapshotSHA256 = hex.EncodeToString(sum)
		return sum, err
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return nil, err
	}
	hash := sha256.Sum256(data)
	switch entry.Name {
	case headerEntry:
		err = b.readHeader(data)
	case clusterEntry:
		b.ClusterFile = data
	case encryptionEntry:
		b.Encryption = data
	case sumsEntry:
		b.ID = hex.EncodeToString(hash[:])
		err = compareSums(sums, data)
	default:
		b.Files[strings.TrimPrefix(entry.Name, filesPrefix)] = data
	}
	return hash[:], err
}

func (b *Backup) readHeader(data []byte) error {
	var format struct{ FormatVersion int }
	switch err := json.Unmarshal(data, &format); {
	case err != nil:
		return err
	case format.FormatVersion > formatVersion:
		return fault.Invalid.Errorf("it has format %d and this kkbundle reads up to %d: use the release that wrote it, or a newer one", format.FormatVersion, formatVersion)
	case format.FormatVersion < 1:
		return errors.New("it has no formatVersion")
	}
	return json.Unmarshal(data, &b.Header)
}

func compareSums(found, listed []byte) error {
	for line := range bytes.Lines(found) {
		if !bytes.Contains(listed, line) {
			return fmt.Errorf("%s does not have the hash that is listed", bytes.Fields(line)[1])
		}
	}
	if len(found) != len(listed) {
		return errors.New("it lists a file that is missing")
	}
	return nil
}

// checkSnapshot makes sure that etcd would take a snapshot for one of its own, and returns the hash of all of it.
func checkSnapshot(r io.Reader, size int64) ([]byte, error) {
	const boltMagic, magicAt, block = 0xED0CDAED, 16, 512
	if size < block || size%block != sha256.Size {
		return nil, errors.New("it is not a database followed by a hash")
	}
	sum := sha256.New()
	start := make([]byte, block)
	trailer := make([]byte, sha256.Size)
	r = io.TeeReader(r, sum)
	if _, err := io.ReadFull(r, start); err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint32(start[magicAt:]) != boltMagic {
		return nil, errors.New("it is not etcd's database")
	}
	if _, err := io.CopyN(io.Discard, r, size-block-sha256.Size); err != nil {
		return nil, err
	}
	want := sum.Sum(nil)
	if _, err := io.ReadFull(r, trailer); err != nil {
		return nil, err
	}
	if !bytes.Equal(trailer, want) {
		return nil, errors.New("it does not match the hash at its end")
	}
	return sum.Sum(nil), nil
}

// openSnapshot reads the snapshot again. Whoever uses it checks it against SnapshotSHA256, since the file may have changed.
func (b *Backup) openSnapshot(ctx context.Context) (io.Reader, error) {
	stream, err := b.unpacked(ctx)
	if err != nil {
		return nil, err
	}
	archive := tar.NewReader(stream)
	for range maxFiles {
		if entry, err := archive.Next(); err != nil {
			break
		} else if entry.Name == snapshotEntry {
			return io.LimitReader(archive, b.SnapshotSize), nil
		}
	}
	return nil, fault.Damaged.Errorf("%s has changed since it was checked", b.Location)
}
