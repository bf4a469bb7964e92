package builder

import (
	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/buildinfo"
	"kkbundle.dev/kkbundle/internal/selfexe"
)

func (b *builder) resolveInstallers() {
	given := map[string]selfexe.Program{}
	for _, path := range b.Installers {
		program, err := selfexe.Inspect(path, "")
		if err != nil {
			b.fail("--installer "+path, &problem{kind: "bad installer", detail: err.Error(), fix: "use a kkbundle-linux-ARCH of release " + buildinfo.Version})
			continue
		}
		given[program.Arch] = program
	}
	for _, arch := range b.nodeArches() {
		program, ok := given[arch]
		var err error
		if !ok {
			program, err = selfexe.Find(b.Executable, arch)
		}
		switch {
		case err == nil:
			source := localSource(program.Path)
			source.Size, source.SHA256 = program.Size, program.SHA256
			file := artifact.File{Path: artifact.FilePath(artifact.Installer, "", arch), Component: artifact.Installer, Version: buildinfo.Version, Arch: arch}
			b.add(newItem(file, source, ""))
		case len(b.Manifest.Spec.KubernetesDistributions) > 0:
			b.fail("kkbundle "+arch, &problem{kind: "no installer", detail: err.Error(),
				fix: "put kkbundle-linux-ARCH of this release beside kkbundle (make builds both), or give --installer FILE"})
		default:
			b.note(artifact.NoteWarning, "kkbundle "+arch, "no installer is embedded for this architecture; carry kkbundle separately")
		}
	}
}
