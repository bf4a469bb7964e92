package imagearchive

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/klauspost/pgzip"
	"github.com/mholt/archives"
	"github.com/opencontainers/go-digest"

	"kkbundle.dev/kkbundle/internal/oci"
)

const (
	bufferSize = 256 << 10
	// maxWindow bounds a decompressor's memory. zstd --long needs this much.
	maxWindow = 128 << 20

	// The level and the block size decide a compressed layer's digest. The number of blocks in work does not.
	gzipLevel  = 5
	gzipBlock  = 256 << 10
	gzipBlocks = 4
)

// compressions are not left to archives.Identify, whose zstd has no bound on its memory.
var compressions = []archives.Compression{
	archives.Gz{}, archives.Xz{}, archives.Bz2{},
	archives.Zstd{DecoderOptions: []zstd.DOption{zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow)}},
}

// start returns the first block of what r has yet to give. A failure to read comes again with the next read.
func start(r *bufio.Reader) []byte {
	block, _ := r.Peek(tarBlock)
	return block
}

func isTar(start []byte) bool {
	const magicOffset = 257
	return len(start) > magicOffset && bytes.HasPrefix(start[magicOffset:], []byte("ustar"))
}

// compressionOf returns nil for content that is not compressed.
func compressionOf(ctx context.Context, start []byte) archives.Compression {
	for _, c := range compressions {
		if match, _ := c.Match(ctx, "", bytes.NewReader(start)); match.ByStream && !isTar(start) {
			return c
		}
	}
	return nil
}

// file is content that can be read any number of times, also at once.
type file struct {
	size int64
	open func() (io.ReadCloser, error)
	// digest is empty until the file has been read.
	digest digest.Digest
	// gzipped is set if the spool has a compressed copy.
	gzipped *file
}

func section(r io.ReaderAt, offset, size int64) *file {
	return &file{size: size, open: func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(r, offset, size)), nil }}
}

// watched is a reader that reports its progress, and stops when the build does.
type watched struct {
	*archive
	r io.Reader
}

func (w watched) Read(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.r.Read(p)
	_, _ = w.Progress.Write(p[:n])
	return n, err
}

// read gives a file to use, which may be nil, and sets its digest.
func (a *archive) read(f *file, use func(*bufio.Reader) error) error {
	content, err := f.open()
	if err != nil {
		return err
	}
	defer content.Close()
	digester := digest.SHA256.Digester()
	r := bufio.NewReaderSize(io.TeeReader(watched{a, content}, digester.Hash()), bufferSize)
	if use != nil {
		if err := use(r); err != nil {
			return err
		}
	}
	if _, err := r.WriteTo(io.Discard); err != nil {
		return err
	}
	f.digest = digester.Digest()
	return nil
}

// document returns a file of JSON.
func (a *archive) document(name string) (data []byte, err error) {
	f := a.files.find(name)
	if f == nil {
		return nil, fmt.Errorf("%.200q %w", name, errAbsent)
	}
	if f.size > oci.MaxManifestSize {
		return nil, unsupported(fmt.Errorf("%.200q is over the limit of %d MiB", name, oci.MaxManifestSize>>20))
	}
	err = a.read(f, func(r *bufio.Reader) (err error) {
		data, err = io.ReadAll(r)
		return err
	})
	return data, err
}

// spool is one temporary file for all that cannot be read in place.
type spool struct {
	dir  func() (string, error)
	file *os.File
	end  int64
}

// add keeps what write writes.
func (s *spool) add(write func(io.Writer) error) (*file, error) {
	if s.file == nil {
		dir, err := s.dir()
		if err != nil {
			return nil, err
		}
		if s.file, err = os.CreateTemp(dir, "images"); err != nil {
			return nil, err
		}
	}
	w := io.NewOffsetWriter(s.file, s.end)
	digester := digest.SHA256.Digester()
	if err := write(io.MultiWriter(w, digester.Hash())); err != nil {
		return nil, err
	}
	size, _ := w.Seek(0, io.SeekCurrent)
	f := section(s.file, s.end, size)
	f.digest = digester.Digest()
	s.end += size
	return f, nil
}

// removeLast gives back the room of the file that was added last.
func (s *spool) removeLast(f *file) error {
	s.end -= f.size
	return s.file.Truncate(s.end)
}

func (s *spool) copy(r io.Reader) (*file, error) {
	return s.add(func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// gzip keeps r compressed.
func (s *spool) gzip(r io.Reader) (*file, error) {
	return s.add(func(w io.Writer) error {
		z, _ := pgzip.NewWriterLevel(w, gzipLevel) // Both fail only for bad constants.
		_ = z.SetConcurrency(gzipBlock, gzipBlocks)
		_, err := io.Copy(z, r)
		return cmp.Or(err, z.Close())
	})
}

// copyGzipped is copy in less room: the file reads as r did, and has its gzipped form.
func (s *spool) copyGzipped(r io.Reader) (_ *file, err error) {
	f := new(file)
	digester := digest.SHA256.Digester()
	counted := &io.LimitedReader{R: r, N: math.MaxInt64}
	f.gzipped, err = s.gzip(io.TeeReader(counted, digester.Hash()))
	f.size = math.MaxInt64 - counted.N
	f.digest = digester.Digest()
	f.open = func() (io.ReadCloser, error) {
		compressed, _ := f.gzipped.open() // A section always opens, and needs no closing.
		return archives.Gz{}.OpenReader(bufio.NewReaderSize(compressed, bufferSize))
	}
	return f, err
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
