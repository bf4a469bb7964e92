package manifest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"kkbundle.dev/kkbundle/internal/imageref"
)

var (
	// transport matches what skopeo and Podman put before a path.
	transport     = regexp.MustCompile(`^(docker-archive|oci-archive|oci|dir|file):`)
	pathStart     = regexp.MustCompile(`^(\.{0,2}[/\\]|~/|[A-Za-z]:[/\\]|(docker|oci)-archive:)`)
	archiveEnding = regexp.MustCompile(`(?i)\.(tar|oci|gz|tgz|zst|zstd|tzst|xz|txz|bz2|tbz2?|zip)$`)
	// registryStart matches a host, and not a directory such as release-1.0.
	registryStart = regexp.MustCompile(`^(localhost|[^/]+\.[a-z]{2,}|[^/]+:\d+|\d+(\.\d+){3})/`)
)

func (l *loader) imageArchives(archives []ImageArchive) {
	for i := range archives {
		a := &archives[i]
		field := index("spec.imageArchives", i)
		if !l.Failed(field + ".url") {
			l.require(field+".localPath", a.URL+a.LocalPath, "an image archive needs url or localPath")
		}
		if prefix := transport.FindString(a.LocalPath); prefix != "" && !l.exists(a.LocalPath) {
			l.Errorf(field+".localPath", "leave out %s; give only the path, and the image's name as name", quote(prefix))
		} else {
			l.localFile(field+".localPath", a.LocalPath)
		}
		if a.Name != "" {
			a.Name = l.reference(field+".name", a.Name)
		}
	}
}

// isArchivePath reports whether an entry of images is a path. Many paths are well-formed names on Docker Hub.
func (l *loader) isArchivePath(text string) bool {
	ref, err := imageref.Parse(text)
	switch {
	case pathStart.MatchString(text):
		return true
	case err != nil:
		return transport.MatchString(text) || archiveEnding.MatchString(text)
	case transport.MatchString(text) && l.isLayout(ref.Tag):
		return true
	}
	// A repository or a tag may end as an archive does.
	looksLikeImage := strings.Contains(text, ":") || registryStart.MatchString(text)
	isFile := !looksLikeImage || l.exists(text)
	return archiveEnding.MatchString(text) && isFile
}

func (l *loader) isLayout(dir string) bool { return l.exists(filepath.Join(dir, "oci-layout")) }

func (l *loader) exists(path string) bool {
	_, err := os.Stat(l.Resolve(path))
	return err == nil
}
