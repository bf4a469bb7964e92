package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// UnknownSize is the Size of a Source whose server does not give one.
const UnknownSize = -1

// Source is something to download, with what is known of it beforehand.
type Source struct {
	// Name is for messages.
	Name string
	// Size is the exact size, or UnknownSize.
	Size int64
	// SHA256 and MD5 are hexadecimal, and empty if not known.
	SHA256, MD5 string
	// Open starts a transfer at offset, or earlier if the server cannot do that.
	Open func(ctx context.Context, offset int64) (*Body, error)
	// OpenRange, if set, starts a transfer of just these bytes, or fails.
	OpenRange func(ctx context.Context, offset, length int64) (*Body, error)

	url       string // where it really comes from, if it is a plain download
	validator string // as of the Probe
}

// Body is a running transfer.
type Body struct {
	io.ReadCloser
	// Offset is where in the content it starts.
	Offset    int64
	size      int64 // of the whole file; 0 or less if not known
	validator string
}

func emptyBody() *Body { return &Body{ReadCloser: io.NopCloser(io.MultiReader())} }

// Content identifies what was fetched. Lock files store it.
type Content struct {
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

// MismatchError is content that is not what was expected.
type MismatchError struct {
	What, Got, Want string
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("its %s is %s, but should be %s", e.What, e.Got, e.Want)
}

// errChanged means that what has been read so far may belong to another version of the file.
var errChanged = errors.New("the file may have changed on the server during the transfer")

// ErrResized is a file with no known hash that has another size than when it was probed.
var ErrResized = errors.New("the file has changed on the server since it was looked up")

// stream reads a Source from an offset to its end, connecting again as often as it takes.
type stream struct {
	ctx       context.Context
	src       Source
	retry     RetryPolicy
	offset    int64
	validator string
	onStart   func(validator string) error // called when the transfer starts from nothing

	body        *Body
	connections int
	failures    int // since the last byte gained
	err         error

	// waited and received give the speed of the stream's own connections.
	waited   time.Duration
	received int64
	// idle has a token for each connection that may be borrowed. It is nil if none may.
	idle chan struct{}
	// pieces follow one another up to the offset ahead.
	pieces   []*piece
	ahead    int64
	ownInUse bool // by a piece
}

func (s *stream) Read(p []byte) (int, error) {
	for s.err == nil && len(p) > 0 {
		n, err := s.read(p)
		if n > 0 {
			s.offset += int64(n)
			s.failures = 0
		}
		if errors.Is(err, io.EOF) && s.body != nil {
			if s.offset >= s.src.Size {
				s.err = io.EOF
				return n, s.err
			}
			err = fmt.Errorf("ended after %d of %d bytes: %w", s.offset, s.src.Size, io.ErrUnexpectedEOF)
		}
		if err != nil {
			s.err = s.recover(err)
		}
		if n > 0 || err == nil {
			return n, nil
		}
	}
	return 0, s.err
}

func (s *stream) read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil { // A local file does not notice it.
		return 0, err
	}
	s.fetchAhead()
	if len(s.pieces) > 0 {
		if gap := s.pieces[0].start - s.offset; gap > 0 {
			p = p[:min(int64(len(p)), gap)]
		} else if n := s.readPiece(p); n > 0 {
			return n, nil
		} else {
			s.stopSplitting()
		}
	}
	if s.body == nil {
		if s.offset > 0 && s.offset == s.src.Size && s.src.SHA256 != "" {
			s.body = emptyBody() // All is here; the hash will judge it.
		} else if err := s.connect(); err != nil {
			return 0, err
		}
	}
	if behind := s.offset - s.body.Offset; behind > 0 && s.offset != s.src.Size { // a server without ranges
		n, err := io.CopyN(io.Discard, s.body, behind)
		s.body.Offset += n
		if err != nil {
			return 0, err
		}
	}
	start := time.Now()
	n, err := s.body.Read(p)
	s.waited += time.Since(start)
	s.received += int64(n)
	s.body.Offset += int64(n)
	return n, err
}

func (s *stream) connect() error {
	body, err := s.src.Open(s.ctx, s.offset)
	if err != nil {
		return err
	}
	s.body = body
	s.connections++
	mayDiffer := s.validator == "" || s.validator != body.validator || s.offset == s.src.Size
	switch {
	case s.src.SHA256 == "" && s.src.Size >= 0 && body.size > 0 && body.size != s.src.Size:
		return ErrResized
	case s.offset == 0:
		s.validator = body.validator
		if s.onStart != nil {
			return s.onStart(s.validator)
		}
	case s.src.SHA256 == "" && mayDiffer:
		// With no hash to judge the result by, only the server's word lets two transfers be joined.
		return errChanged
	}
	return nil
}

// recover returns nil after waiting, if the transfer is worth another try.
func (s *stream) recover(err error) error {
	connected := s.body != nil
	s.disconnect()
	if s.ctx.Err() != nil {
		return s.ctx.Err()
	}
	// The transport has repeated a failed request already.
	if errors.Is(err, errChanged) || errors.Is(err, ErrResized) || !connected {
		return err
	}
	if s.failures++; s.retry.attempts() == 1 {
		return err
	} else if s.failures >= s.retry.attempts() {
		return fmt.Errorf("gave up after %d attempts: %w", s.failures, err)
	}
	return s.retry.pause(s.ctx, s.src.Name, err, s.failures, 0)
}

func (s *stream) Close() {
	s.stopSplitting()
	s.disconnect()
}

func (s *stream) disconnect() {
	if s.body != nil {
		_ = s.body.Close()
		s.body = nil
	}
}
