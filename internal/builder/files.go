package builder

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"slices"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
)

// request is a file that the bundle needs.
type request struct {
	file artifact.File
	// Release is where to download it. Its first checksum file that exists is used, unless a hash is given.
	fetch.Release
	localPath string // wins over the Release
	// sha256 is the user's word on the content, and published upstream's.
	sha256, published string
	// member is the binary to take out of the download, if that turns out to be an archive.
	member string
	// mayBeEmpty accepts a download of no bytes, which for most files is a fault of the server's.
	mayBeEmpty bool
}

// proof says what a download was checked against.
type proof string

const (
	byUser     proof = "manifest"
	byUpstream proof = "maker"
	byMD5      proof = "md5"
	byNone     proof = "none"
)

// item is something to put into the bundle. For an image's blob, file has only a path, a size and a hash.
type item struct {
	// file.Size is fetch.UnknownSize, and file.SHA256 empty, until they are known.
	file   artifact.File
	source fetch.Source
	// remote says that source is on the network. A copy of it in an earlier bundle is then tried first.
	remote bool
	// localPath is the user's own file, if it is one.
	localPath string
	member    string
	proof     proof
	// published says that upstream is known to publish checksums, so that finding none is odd.
	published bool
	// pin is what the lock keeps of a download, filled in as it becomes known.
	pin    *filePin
	locked bool
	// parts are the downloads that this build makes the content from.
	parts []*item
}

// add puts a resolved file on the list.
func (b *builder) add(it *item) {
	switch { // The notes are part of the bundle, whose bytes a change of their words would change.
	case it.proof == byNone && it.published:
		b.note(artifact.NoteUnchecked, it.file.Path, "its maker's checksum for it was not found; its SHA-256 is recorded as fetched")
	case it.proof == byNone:
		b.note(artifact.NoteUnchecked, it.file.Path, "no checksum is published or given for it; its SHA-256 is recorded as fetched")
	case it.proof == byMD5:
		b.note(artifact.NoteUnchecked, it.file.Path, "its maker publishes only an MD5, which was checked; its SHA-256 is recorded as fetched")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.files, func(other *item) bool { return other.file.Path == it.file.Path })
	if i < 0 {
		b.files = append(b.files, it)
	} else if other := b.files[i]; other.file.Source != it.file.Source || other.source.SHA256 != it.source.SHA256 {
		b.problems = append(b.problems, problem{label(it.file), "listed twice", "two different files would both be " + it.file.Path, "remove or rename one of them"})
	}
}

func newItem(file artifact.File, source fetch.Source, member string) *item {
	file.Size = source.Size
	file.SHA256 = source.SHA256
	if member != "" {
		file.Size = fetch.UnknownSize
		file.SHA256 = ""
	}
	return &item{file: file, source: source, member: member}
}

// resolveFile finds out a file's size and hash, as far as that can be done without downloading it.
func (b *builder) resolveFile(ctx context.Context, req request) (*item, error) {
	if req.localPath != "" {
		if err := b.checkNotReplaced(req.localPath); err != nil {
			return nil, err
		}
		source := localSource(req.localPath)
		source.SHA256 = req.sha256
		content, err := b.direct.Copy(ctx, source, fetch.Discard)
		if err != nil {
			return nil, err
		}
		source.SHA256 = content.SHA256
		source.Size = content.Size
		it := newItem(req.file, source, req.member)
		it.localPath = req.localPath
		return it, nil
	}
	if it, ok := b.inheritedFile(req.file.Path); ok {
		return it, nil
	}
	places := append([]fetch.Release{req.Release}, req.Otherwise...)
	if i := slices.IndexFunc(places, func(r fetch.Release) bool {
		_, locked := lookup(b.lock, &b.lock.Files, filePin{Name: req.file.Path, URL: fetch.Public(r.URL)})
		return locked
	}); i >= 0 {
		places = places[i : i+1]
	}
	var failure error
	for _, req.Release = range places {
		it, err := b.resolveDownload(ctx, req)
		if err == nil {
			return it, nil
		}
		failure = cmp.Or(failure, err)
	}
	return nil, failure
}

func (b *builder) resolveDownload(ctx context.Context, req request) (*item, error) {
	req.file.Source = fetch.Public(req.URL)
	pin := filePin{Name: req.file.Path, URL: req.file.Source}
	pinned, locked := lookup(b.lock, &b.lock.Files, pin)
	locked = locked && cmp.Or(req.sha256, pinned.SHA256) == pinned.SHA256
	source := b.pinnedSource(req.URL, pinned.SHA256, pinned.Size)
	if locked {
		pin = pinned
	} else {
		var err error
		if source, pin.CheckedBy, err = b.lookUp(ctx, req); err != nil {
			return nil, err
		}
		pin.Content = fetch.Content{SHA256: source.SHA256, Size: source.Size}
	}
	if req.sha256 != "" {
		pin.CheckedBy = byUser
	}
	it := newItem(req.file, source, req.member)
	it.remote = true
	it.locked = locked
	it.proof = pin.CheckedBy
	it.pin = &pin
	it.published = len(req.Checksums) > 0
	if pin.Unpacked != nil && req.member != "" {
		it.file.SHA256 = pin.Unpacked.SHA256
		it.file.Size = pin.Unpacked.Size
	}
	b.lock.setFile(&pin)
	return it, nil
}

// lookUp asks the servers about a download.
func (b *builder) lookUp(ctx context.Context, req request) (fetch.Source, proof, error) {
	sum := cmp.Or(req.sha256, req.published)
	proof := byUpstream
	var sumErr error
	if sum == "" {
		sum, sumErr = b.upstreamChecksum(ctx, req)
	}
	if old, ok := b.reusableFile(sum); ok {
		return b.pinnedSource(req.URL, sum, old.Size), proof, nil
	}
	if content, ok := b.reusableByMD5(ctx, req.file.Path, sum); ok {
		return b.pinnedSource(req.URL, content.SHA256, content.Size), byMD5, nil
	}
	source, err := b.client.Probe(ctx, req.URL)
	switch {
	case errors.Is(err, fetch.ErrWebPage) && req.sha256 != "": // The user's hash will judge it.
		source = b.client.Source(req.URL)
	case err != nil:
		return source, "", err
	case sumErr != nil:
		return source, "", &problem{kind: "no checksum", detail: sumErr.Error(), fix: "try again, or give the file's sha256 in the Manifest"}
	case source.Size == 0 && req.mayBeEmpty: // Some servers say so in every answer to HEAD.
		source.Size = fetch.UnknownSize
	case source.Size == 0:
		return source, "", fmt.Errorf("%s: the file is empty", source.Name)
	}
	switch {
	case sum == "":
		proof = byNone
		if len(req.Checksums) > 0 && b.Zone != fetch.ZoneChina {
			b.Progress.Printf("warning: %s cannot be checked: %s is absent or does not list it; add that to the mirror, or give the file's sha256 in the Manifest",
				label(req.file), req.Checksums[0])
		}
	case fetch.IsSHA256(sum):
		source.SHA256 = sum
	default:
		source.MD5 = sum
		proof = byMD5
	}
	return source, proof, nil
}

// upstreamChecksum returns "" only if upstream's server says that there is none. A refusal or no answer is an error,
// or a proxy's filter or a bad link would turn checks off. From China upstream is often out of reach, and the shipped hash stands in.
func (b *builder) upstreamChecksum(ctx context.Context, req request) (string, error) {
	client := b.client
	store := b.uncached
	if b.Zone == fetch.ZoneChina {
		client = fetch.NewClient(b.Mirrors, fetch.RetryPolicy{Attempts: 1, Stall: fetch.DefaultStall / 3})
		defer client.Close()
		store = b.direct
	}
	for _, url := range req.Checksums {
		data, err := store.Bytes(ctx, client.Source(url), fetch.MaxChecksumFile)
		status, answered := errors.AsType[*fetch.StatusError](err)
		refused := answered && status.Code == http.StatusForbidden
		isAbsent := errors.Is(err, fs.ErrNotExist) && !refused
		isOutOfReach := err != nil && b.Zone == fetch.ZoneChina
		if isAbsent || isOutOfReach {
			continue
		} else if err != nil {
			return "", err
		}
		sum, err := fetch.ParseChecksum(data, path.Base(req.file.Source))
		if err == nil {
			return sum, nil
		} else if !errors.Is(err, fetch.ErrNotListed) {
			return "", fmt.Errorf("%s: %w", url, err)
		}
	}
	return req.SHA256, nil
}

// fromStart returns the Open of a Source that cannot start at an offset.
func fromStart(open func() (io.ReadCloser, error)) func(context.Context, int64) (*fetch.Body, error) {
	return func(context.Context, int64) (*fetch.Body, error) {
		r, err := open()
		return &fetch.Body{ReadCloser: r}, err
	}
}

func localSource(path string) fetch.Source {
	return fetch.Source{Name: path, Size: fetch.UnknownSize, Open: fromStart(func() (io.ReadCloser, error) {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return nil, &fs.PathError{Op: "open", Path: path, Err: errors.New("not an ordinary file")}
		}
		return os.Open(path)
	})}
}

func memorySource(name string, data []byte) fetch.Source {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return fetch.Source{Name: name, Size: int64(len(data)), SHA256: fetch.Sum(data), Open: fromStart(open)}
}
