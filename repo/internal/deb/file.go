package deb

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
)

// Magic begins a .deb file, which is an ar archive: https://manpages.debian.org/unstable/dpkg-dev/deb.5.en.html
const Magic = "!<arch>\n"

// maxControl limits a package's control file. The longest in Debian has 75 kB.
const maxControl = 1 << 20

// ReadFile reads a .deb file to its end, and describes it as a Packages file would.
//
// pault.ag/go/debian/deb is not used, since it does not notice a file that was cut short.
func ReadFile(r io.Reader) (*catalog.File, error) {
	hash := sha256.New()
	var size catalog.Counter
	control, members, err := readMembers(io.TeeReader(r, io.MultiWriter(hash, &size)))
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(members, func(name string) bool { return strings.HasPrefix(name, "data.tar") }) {
		return nil, io.ErrUnexpectedEOF
	}
	if bytes.Contains(control, []byte("\n\n")) {
		return nil, errors.New("its control file has an empty line")
	}
	for _, field := range [][2]string{
		{"Package", strings.ToLower(Field(control, "Package"))}, // as dpkg will know it
		{"Filename", "unplaced"},
		{"Size", fmt.Sprint(size)},
		{"SHA256", fmt.Sprintf("%x", hash.Sum(nil))},
	} {
		control = WithField(control, field[0], field[1])
	}
	p, err := Format{}.Parse(control)
	if err != nil {
		return nil, fmt.Errorf("its control file: %w", err)
	}
	return &catalog.File{Package: p, Zstd: slices.ContainsFunc(members, func(name string) bool { return path.Ext(name) == ".zst" })}, nil
}

// readMembers returns the control file, and the names of the archive's members.
func readMembers(r io.Reader) (control []byte, names []string, err error) {
	if _, err := io.CopyN(io.Discard, r, int64(len(Magic))); err != nil {
		return nil, nil, err
	}
	for header := make([]byte, 60); ; {
		if _, err := io.ReadFull(r, header); errors.Is(err, io.EOF) {
			return control, names, nil
		} else if err != nil {
			return nil, nil, err
		}
		name := strings.TrimRight(string(header[:16]), " /")
		size, err := strconv.ParseUint(strings.TrimSpace(string(header[48:58])), 10, 63)
		if err != nil || string(header[58:]) != "`\n" {
			return nil, nil, errors.New("its ar archive is malformed")
		}
		if names = append(names, name); names[0] != "debian-binary" {
			return nil, nil, errors.New("it is an ar archive that does not start with debian-binary")
		}
		member := &io.LimitedReader{R: r, N: int64(size)}
		var controlErr error
		if strings.HasPrefix(name, "control.tar") {
			control, controlErr = readControl(name, member)
		}
		switch _, err := io.Copy(io.Discard, member); {
		case err != nil:
			return nil, nil, err
		case member.N > 0:
			return nil, nil, io.ErrUnexpectedEOF
		case controlErr != nil:
			return nil, nil, fmt.Errorf("its %s: %w", name, controlErr)
		}
		_, _ = io.CopyN(io.Discard, r, int64(size%2)) // Padding, which the last member may lack.
	}
}

func readControl(name string, member io.Reader) ([]byte, error) {
	plain, err := catalog.Decompress(name, member)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	archive := tar.NewReader(plain)
	for {
		switch header, err := archive.Next(); {
		case errors.Is(err, io.EOF):
			return nil, errors.New("there is no control file in it")
		case err != nil:
			return nil, err
		case path.Clean(header.Name) != "control":
		case header.Size > maxControl:
			return nil, fmt.Errorf("the control file is larger than the limit of %d MiB", maxControl>>20)
		default:
			text, err := io.ReadAll(archive)
			return bytes.TrimSpace(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))), err
		}
	}
}
