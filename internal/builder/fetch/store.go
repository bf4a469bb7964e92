package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"kkbundle.dev/kkbundle/internal/progress"
)

// Sink consumes content. After a failure it may be called again, with the content from its start.
type Sink func(io.Reader) error

// Discard is the Sink for content that is wanted only in the cache, or only for its hash.
func Discard(io.Reader) error { return nil }

// Store delivers Sources: from the cache if they are there, and otherwise into it as they are downloaded.
type Store struct {
	cache    *Cache // nil for none
	retry    RetryPolicy
	progress *progress.Reporter
	// idle has a token for each connection that Parallel has no job for.
	idle chan struct{}
	// sinksReady, if set, is closed once the sinks can take content.
	sinksReady <-chan struct{}
}

// NewStore returns a Store. With a nil cache, nothing is written to disk.
func NewStore(cache *Cache, retry RetryPolicy, reporter *progress.Reporter) *Store {
	return &Store{cache: cache, retry: retry, progress: reporter, idle: make(chan struct{}, MaxConnsPerHost)}
}

// RunAhead lets downloads fill the cache until ready is closed, for sinks that would only wait until then.
// No download may be running.
func (s *Store) RunAhead(ready <-chan struct{}) { s.sinksReady = ready }

// runAhead copies from the server while the sinks are not ready. The stream keeps its own error for its next reader.
func (s *Store) runAhead(part *partial, remote *stream) error {
	var buffer []byte
	for s.sinksReady != nil && remote.offset < remote.src.Size {
		select {
		case <-s.sinksReady:
			return nil
		default:
		}
		if buffer == nil {
			buffer = make([]byte, pieceStep)
		}
		n, readErr := remote.Read(buffer)
		if _, err := part.Write(buffer[:n]); err != nil || readErr != nil {
			return err
		}
	}
	return nil
}

// Copy streams a Source into a sink, whose last read fails unless the content is the expected one.
func (s *Store) Copy(ctx context.Context, src Source, sink Sink) (Content, error) {
	return s.deliver(ctx, src, sink, true)
}

// CopyUnhashed is Copy for a sink that itself fails unless the content has src.SHA256. It saves hashing twice.
func (s *Store) CopyUnhashed(ctx context.Context, src Source, sink Sink) (Content, error) {
	content, err := s.deliver(ctx, src, sink, src.SHA256 == "")
	if err == nil || ctx.Err() != nil || !errors.Is(err, errSink) {
		return content, err
	}
	// The sink's reason may be damage that a hashed pass can place and heal.
	src.OpenRange = nil
	return s.deliver(ctx, src, sink, true)
}

// Bytes returns a Source of at most limit bytes.
func (s *Store) Bytes(ctx context.Context, src Source, limit int64) (data []byte, err error) {
	_, err = s.Copy(ctx, src, func(r io.Reader) (err error) {
		data, err = ReadAtMost(r, limit)
		return err
	})
	return data, err
}

// ErrTooLarge is content that is over the limit for what it is read as.
var ErrTooLarge = errors.New("it is larger than the limit")

// ReadAtMost is io.ReadAll with a limit, past which it fails.
func ReadAtMost(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%w of %s", ErrTooLarge, progress.Size(limit))
	}
	return data, err
}

// errSink marks a failure that the sink reported on content that nobody else had hashed.
var errSink = errors.New("the content was refused")

func (s *Store) deliver(ctx context.Context, src Source, sink Sink, hashed bool) (content Content, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", src.Name, err)
		}
	}()
	if content, found, err := s.fromCache(src, sink, hashed); found {
		return content, err
	}
	var part *partial
	if s.cache != nil {
		waiting := func() { s.progress.Printf("%s: waiting for another build, which is downloading it", src.Name) }
		if part, err = s.cache.openPartial(ctx, src, waiting); err != nil {
			return Content{}, err
		}
		defer part.close()
		// Another build may have fetched it while this one waited for the lock.
		if content, found, err := s.fromCache(src, sink, hashed); found {
			return content, err
		}
	}
	for n := 1; ; n++ {
		content, resumed, err := s.download(ctx, src, part, sink, hashed)
		src.OpenRange = nil // If it has to start over, the server's ranges may be to blame.
		if err == nil {
			return content, part.commit(content)
		}
		if !isBadContent(err) {
			return Content{}, err
		}
		if err := part.reset(""); err != nil {
			return Content{}, err
		}
		// Wrong content from one clean transfer would only come again.
		if !resumed || n >= s.retry.attempts() {
			return Content{}, err
		}
		s.progress.Printf("%s: %v; starting over", src.Name, err)
	}
}

func isBadContent(err error) bool {
	_, mismatch := errors.AsType[*MismatchError](err)
	return mismatch || errors.Is(err, ErrWebPage) || errors.Is(err, errChanged)
}

// fromCache reports false, and perhaps why, if the content has to be fetched: it is absent, unreadable, or was damaged.
func (s *Store) fromCache(src Source, sink Sink, hashed bool) (Content, bool, error) {
	if src.SHA256 = s.cache.find(src); src.SHA256 == "" {
		return Content{}, false, nil
	}
	path := s.cache.blobPath(src.SHA256)
	f, err := os.Open(path)
	if err != nil {
		return Content{}, false, err
	}
	check := newChecker(f, src, hashed)
	err = check.feed(sink)
	_ = f.Close()
	switch {
	case err == nil:
		touch(path)
	case check.fault != nil:
		s.progress.Printf("%s: the cached copy is damaged (%v); fetching it again", src.Name, check.fault)
		_ = os.Remove(path)
		return Content{}, false, check.fault
	case !hashed:
		err = fmt.Errorf("%w: %w", errSink, err)
	}
	return check.content(), true, err
}

// download makes one pass over the content: what the partial file has, then the rest from the server.
func (s *Store) download(ctx context.Context, src Source, part *partial, sink Sink, hashed bool) (content Content, resumed bool, err error) {
	remote := &stream{ctx: ctx, src: src, retry: s.retry, idle: s.idle}
	defer remote.Close()
	var r io.Reader = remote
	if part != nil {
		resumed = part.size > 0
		remote.offset = part.size
		remote.validator = part.validator
		remote.onStart = part.reset
		if err := s.runAhead(part, remote); err != nil {
			return Content{}, resumed, err
		}
		r = io.MultiReader(io.NewSectionReader(part.file, 0, part.size), io.TeeReader(remote, part))
	}
	check := newChecker(r, src, hashed)
	err = check.feed(sink)
	if err != nil && !hashed && check.fault == nil {
		err = fmt.Errorf("%w: %w", errSink, err)
	}
	return check.content(), resumed || remote.connections > 1, err
}
