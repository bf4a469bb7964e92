package converge

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/klauspost/compress/gzip"

	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/internal/atomicfile"
)

const binaryMode fs.FileMode = 0o755

type putRequest struct {
	Part    state.Part
	Path    string
	Mode    fs.FileMode
	SHA256  string
	Link    string
	From    string
	Owner   *Owner
	Shared  bool
	Lasting bool
	Placed  bool
	Restart []string
}

// put writes one file. It takes its place only after its hash has matched.
func (k keeper) put(ctx context.Context, req putRequest, body io.Reader) (nothing, error) {
	if req.From != "" {
		source, err := os.Open(req.From)
		if err != nil {
			return nothing{}, err
		}
		defer source.Close()
		body = source
	}
	if req.Shared { // Others' tools may rely on its being a link, and on its mode.
		if target, err := filepath.EvalSymlinks(req.Path); err == nil {
			if info, err := os.Stat(target); err == nil {
				req.Mode = info.Mode().Perm()
			}
			return nothing{}, k.replace(ctx, req, target, body)
		}
	}
	return nothing{}, k.replace(ctx, req, req.Path, body)
}

func (k keeper) replace(ctx context.Context, req putRequest, target string, body io.Reader) error {
	if err := k.makeParents(req.Part, target); err != nil {
		return err
	}
	claim := func() error {
		return k.claimFiles(ctx, state.File{Part: req.Part, Shared: req.Shared}, []string{req.Path}, req.Restart)
	}
	if req.Link != "" {
		if err := claim(); err != nil {
			return err
		}
		return replaceLink(req.Link, target)
	}
	f, err := atomicfile.Create(target, req.Mode)
	if err != nil {
		return err
	}
	defer f.Discard()
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(f, sum), body); err != nil {
		return err
	}
	if err := matches(sum, req.SHA256, req.Path); err != nil {
		return err
	}
	copyLabel(f.File, target)
	if o := req.Owner; o != nil {
		if err := errors.Join(f.Chown(o.UID, o.GID), os.Lchown(filepath.Dir(target), o.UID, o.GID)); err != nil {
			return err
		}
	}
	if req.Placed { // Before the claim, which would otherwise pass for that of another step if this one were cut off.
		if err := k.recordPlaced(req.Path, req.SHA256); err != nil {
			return err
		}
	}
	if err := claim(); err != nil {
		return err
	}
	if err := commit(f, target, req.Mode); err != nil || !req.Lasting {
		return err
	}
	// It is recorded as an archive of one file, so that damage can be told from another version.
	return k.store.Update(func(st *state.State) error {
		st.Archives[req.Path] = state.Archive{SHA256: req.SHA256, Files: map[string]string{req.Path: req.SHA256}}
		return nil
	})
}

// commit puts f in its place. In a container, /etc/hosts and /etc/hostname are
// often mount points, which cannot be renamed over and are overwritten instead.
func commit(f *atomicfile.File, path string, mode fs.FileMode) error {
	if err := f.Commit(); !errors.Is(err, syscall.EBUSY) {
		return err
	}
	staged, err := os.Open(f.Name())
	if err != nil {
		return err
	}
	defer staged.Close()
	mounted, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(mounted, staged)
	return errors.Join(err, mounted.Close())
}

func matches(sum hash.Hash, want, what string) error {
	if got := hex.EncodeToString(sum.Sum(nil)); got != want {
		return fmt.Errorf("%s arrived with SHA-256 %s instead of %s", what, got, want)
	}
	return nil
}

type unpackRequest struct {
	Part        state.Part
	Key, SHA256 string
	Into        string
	Only        []string
	Restart     []string
}

// unpack writes an archive's files beside their places, and moves them in only after the archive's hash has matched.
func (k keeper) unpack(ctx context.Context, req unpackRequest, body io.Reader) (nothing, error) {
	staged := map[string]*atomicfile.File{}
	defer func() {
		for _, f := range staged {
			f.Discard()
		}
	}()
	sum := sha256.New()
	body = io.TeeReader(body, sum)
	sums, unpackErr := k.stage(req, body, staged)
	// A damaged archive should be reported as such, not as whatever gzip made of it.
	if _, err := io.Copy(io.Discard, body); err != nil {
		return nothing{}, err
	}
	if err := errors.Join(matches(sum, req.SHA256, req.Key), unpackErr); err != nil {
		return nothing{}, err
	}
	if len(sums) == 0 {
		return nothing{}, fmt.Errorf("the %s archive holds none of the expected binaries", req.Key)
	}
	paths := slices.Sorted(maps.Keys(staged))
	if err := k.claimFiles(ctx, state.File{Part: req.Part}, paths, req.Restart); err != nil {
		return nothing{}, err
	}
	for _, path := range paths {
		if err := staged[path].Commit(); err != nil {
			return nothing{}, err
		}
	}
	return nothing{}, k.store.Update(func(st *state.State) error {
		st.Archives[req.Key] = state.Archive{SHA256: req.SHA256, Files: sums}
		return nil
	})
}

// stage fills staged and returns the hash of each of its files.
func (k keeper) stage(req unpackRequest, body io.Reader, staged map[string]*atomicfile.File) (map[string]string, error) {
	inflated, err := gzip.NewReader(body)
	if err != nil {
		return nil, fmt.Errorf("the %s archive: %w", req.Key, err)
	}
	sums := map[string]string{}
	for archive := tar.NewReader(inflated); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return sums, nil
		} else if err != nil {
			return nil, fmt.Errorf("the %s archive: %w", req.Key, err)
		}
		name := path.Base(header.Name)
		wanted := slices.Contains(req.Only, name)
		if req.Only == nil {
			wanted = header.Mode&0o111 != 0
		}
		target := filepath.Join(req.Into, name)
		if header.Typeflag != tar.TypeReg || !wanted || !filepath.IsLocal(name) || name == "." || staged[target] != nil {
			continue
		}
		if err := k.makeParents(req.Part, target); err != nil {
			return nil, err
		}
		f, err := atomicfile.Create(target, binaryMode)
		if err != nil {
			return nil, err
		}
		staged[target] = f
		sum := sha256.New()
		if _, err := io.Copy(io.MultiWriter(f, sum), archive); err != nil { //nolint:gosec // The size is the bundle's, whose hash is checked.
			return nil, err
		}
		sums[target] = hex.EncodeToString(sum.Sum(nil))
	}
}

// Rewrite gives a file of this host new content, at once. It keeps its links, mode, owner and label, and whose it is does not change.
func Rewrite(path string, content []byte) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	return writeLike(target, target, bytes.NewReader(content))
}
