package builder

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/buildinfo"
)

// releaseMark is in every build of this release, because it is searched for here. It identifies
// an installer that this machine cannot run to ask.
const releaseMark = "\x00kkbundle release " + buildinfo.Version + "\x00"

var errNotLinux = errors.New("it is not a Linux program for amd64 or arm64")

func (b *builder) resolveInstallers() {
	given := map[string]*item{}
	for _, path := range b.Installers {
		it, err := inspectInstaller(path, "")
		if err != nil {
			b.fail("--installer "+path, &problem{kind: "bad installer", detail: err.Error(), fix: "use a kkbundle-linux-ARCH of release " + buildinfo.Version})
			continue
		}
		given[it.file.Arch] = it
	}
	for _, arch := range b.nodeArches() {
		it, err := given[arch], error(nil)
		if it == nil {
			it, err = b.findInstaller(arch)
		}
		switch {
		case err == nil:
			b.add(it)
		case len(b.Manifest.Spec.KubernetesDistributions) > 0:
			b.fail("kkbundle "+arch, &problem{kind: "no installer", detail: err.Error(),
				fix: "put kkbundle-linux-ARCH of this release beside kkbundle (make builds both), or give --installer FILE"})
		default:
			b.note(artifact.NoteWarning, "kkbundle "+arch, "no installer is embedded for this architecture; carry kkbundle separately")
		}
	}
}

func (b *builder) findInstaller(arch string) (*item, error) {
	beside := "kkbundle-linux-" + arch
	failure := fmt.Errorf("there is no %s beside this program", beside)
	if b.Executable == "" {
		return nil, failure
	}
	for _, path := range []string{b.Executable, filepath.Join(filepath.Dir(b.Executable), beside)} {
		it, err := inspectInstaller(path, arch)
		if err == nil {
			return it, nil
		}
		if !errors.Is(err, fs.ErrNotExist) && (path != b.Executable || !errors.Is(err, errNotLinux)) {
			failure = fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil, failure
}

// inspectInstaller accepts a static Linux build of this release, for wantArch unless that is empty.
func inspectInstaller(path, wantArch string) (*item, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	program, err := elf.NewFile(f)
	if err != nil || program.OSABI != elf.ELFOSABI_NONE && program.OSABI != elf.ELFOSABI_LINUX {
		return nil, errNotLinux
	}
	arch := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[program.Machine]
	switch {
	case arch == "":
		return nil, errNotLinux
	case wantArch != "" && arch != wantArch:
		return nil, fmt.Errorf("%w: it is for %s", errNotLinux, arch)
	case slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }):
		return nil, errors.New("it is linked dynamically, and may not start on the hosts; build it with CGO_ENABLED=0")
	}
	mark := &finder{needle: []byte(releaseMark)}
	source := localSource(path)
	if source.Size, err = io.Copy(mark, f); err != nil {
		return nil, err
	}
	if !mark.found {
		return nil, errors.New("it is not kkbundle " + buildinfo.Version)
	}
	file := artifact.File{Path: artifact.FilePath(artifact.Installer, buildinfo.Version, arch), Component: artifact.Installer, Version: buildinfo.Version, Arch: arch}
	return newItem(file, source, ""), nil
}

// finder notices a needle in what is written to it, also across writes.
type finder struct {
	needle, window []byte
	found          bool
}

func (f *finder) Write(p []byte) (int, error) {
	if !f.found {
		f.window = append(f.window, p...)
		f.found = bytes.Contains(f.window, f.needle)
		f.window = append(f.window[:0], f.window[max(0, len(f.window)-len(f.needle)):]...)
	}
	return len(p), nil
}
