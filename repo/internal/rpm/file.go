package rpm

import (
	"cmp"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
)

// Magic begins an RPM file.
const Magic = "\xed\xab\xee\xdb"

// maxFileNames limits the paths of one package's files, together. A kernel's headers have 2 MB.
const maxFileNames = 24 << 20

// ErrSource is the error for a source RPM.
var ErrSource = errors.New("it is a source RPM")

// dependencyTags has, for each list in primary.xml, the tags of its names, flags and versions.
var dependencyTags = []struct {
	element                string
	names, flags, versions uint32
}{
	{"provides", 1047, 1112, 1113},
	{"requires", 1049, 1048, 1050},
	{"conflicts", 1054, 1053, 1055},
	{"obsoletes", 1090, 1114, 1115},
	{"recommends", 5046, 5048, 5047},
	{"suggests", 5049, 5051, 5050},
}

// ReadFile reads an RPM file to its end, checks its digests, and describes it as createrepo_c would.
// All of its files count as provided.
func ReadFile(r io.Reader) (*catalog.File, error) {
	hash := sha256.New()
	var size catalog.Counter
	r = io.TeeReader(r, io.MultiWriter(hash, &size))
	start, err := readStart(r)
	if err != nil {
		return nil, err
	}
	if err := start.checkDigests(r); err != nil {
		return nil, err
	}
	if start.isSource {
		return nil, ErrSource
	}
	h := start.main
	files, err := h.files()
	if err != nil {
		return nil, err
	}
	id := fmt.Sprintf("%x", hash.Sum(nil))
	primary, err := h.primary(id, int64(size), files)
	if err != nil {
		return nil, err
	}
	p, err := Format{}.Parse(primary)
	if err != nil {
		return nil, err
	}
	list := fmt.Appendf(nil, `<package pkgid="%s" name="%s" arch="%s">%s`, id, escape(p.Name), escape(p.Arch), versionElement.Find(primary))
	for _, file := range files {
		list = fmt.Appendf(list, "<file>%s</file>", escape(file))
		if !isPrimary(file) {
			p.Provides = append(p.Provides, catalog.Capability{Name: file})
		}
	}
	return &catalog.File{Package: p, FileList: append(list, "</package>"...)}, nil
}

// checkDigests reads the payload. Packages made by rpm before 4.14 have no SHA-256, so only their size is checked.
func (s start) checkDigests(payload io.Reader) error {
	const sha256Algorithm = 8
	hash := sha256.New()
	size, err := io.Copy(hash, payload)
	if err != nil {
		return err
	}
	differs := func(want, sum []byte) bool { return want != nil && string(want) != fmt.Sprintf("%x", sum) }
	headerSum := sha256.Sum256(s.main.raw)
	switch {
	case uint64(size)+uint64(len(s.main.raw)) < s.signatures.number(tagSignedSize):
		return io.ErrUnexpectedEOF
	case differs(s.signatures.value(tagHeaderDigest), headerSum[:]):
		return errors.New("its header does not match its own digest")
	case cmp.Or(s.main.number(tagPayloadAlgorithm), sha256Algorithm) == sha256Algorithm && differs(s.main.value(tagPayloadDigest), hash.Sum(nil)):
		return errors.New("its content does not match its own digest")
	}
	return nil
}

func (h header) files() ([]string, error) {
	directories := h.texts(tagDirNames)
	indexes := h.numbers(tagDirIndexes)
	files := h.texts(tagBaseNames)
	total := 0
	for i := range files {
		if i >= len(indexes) || indexes[i] >= uint64(len(directories)) {
			return nil, errors.New("its list of files is malformed")
		}
		files[i] = directories[indexes[i]] + files[i]
		if total += len(files[i]); total > maxFileNames {
			return nil, fmt.Errorf("the names of its files exceed the limit of %d MiB", maxFileNames>>20)
		}
	}
	return files, nil
}

// isPrimary reports whether primary.xml lists the file too. dnf looks for such a file nowhere else.
func isPrimary(file string) bool {
	return strings.HasPrefix(file, "/etc/") || strings.Contains(file, "bin/") || file == "/usr/lib/sendmail"
}

// primary returns the package's element of primary.xml. yum needs even the elements that are empty here.
func (h header) primary(id string, size int64, files []string) ([]byte, error) {
	text := func(tag uint32) string { return escape(string(h.value(tag))) }
	b := fmt.Appendf(nil, `<package type="rpm"><name>%s</name><arch>%s</arch><version epoch="%d" ver="%s" rel="%s"/>`+
		`<checksum type="sha256" pkgid="YES">%s</checksum><summary>%s</summary><description/><packager/><url/>`+
		`<time file="%[8]d" build="%[8]d"/><size package="%d" installed="%d" archive="0"/><location href="unplaced"/>`+
		`<format><rpm:license/><rpm:vendor/><rpm:group/><rpm:buildhost/><rpm:sourcerpm>%s</rpm:sourcerpm>`,
		text(tagName), text(tagArch), h.number(tagEpoch), text(tagVersion), text(tagRelease),
		id, text(tagSummary), h.number(tagBuildTime), size, h.number(tagSize), text(tagSourceRPM))
	for _, tags := range dependencyTags {
		names := h.texts(tags.names)
		flags := h.numbers(tags.flags)
		versions := h.texts(tags.versions)
		if len(flags) != len(names) || len(versions) != len(names) {
			return nil, fmt.Errorf("its list of %s is malformed", tags.element)
		}
		b = fmt.Appendf(b, "<rpm:%s>", tags.element)
		for i, name := range names {
			if !strings.HasPrefix(name, "rpmlib(") {
				b = appendDependency(b, name, flags[i], versions[i])
			}
		}
		b = fmt.Appendf(b, "</rpm:%s>", tags.element)
	}
	for _, file := range files {
		if isPrimary(file) {
			b = fmt.Appendf(b, "<file>%s</file>", escape(file))
		}
	}
	return append(b, "</format></package>"...), nil
}

// appendDependency reads flags as the RPMSENSE_ bits of rpm's rpmds.h.
func appendDependency(b []byte, name string, flags uint64, version string) []byte {
	const (
		less, greater, equal = 1 << 1, 1 << 2, 1 << 3
		beforeScripts        = 1<<6 | 1<<9 | 1<<10 // PreReq, Requires(pre) and Requires(post)
	)
	b = fmt.Appendf(b, `<rpm:entry name="%s"`, escape(name))
	comparisons := map[uint64]string{less: "LT", less | equal: "LE", equal: "EQ", greater | equal: "GE", greater: "GT"}
	if comparison := comparisons[flags&(less|greater|equal)]; comparison != "" && version != "" {
		epoch, version, release := splitVersion(escape(version))
		b = fmt.Appendf(b, ` flags="%s" epoch="%s" ver="%s"`, comparison, epoch, version)
		if release != "" {
			b = fmt.Appendf(b, ` rel="%s"`, release)
		}
	}
	if flags&beforeScripts != 0 {
		b = append(b, ` pre="1"`...)
	}
	return append(b, "/>"...)
}

// escape also replaces what XML cannot hold, such as a summary in GBK.
func escape(text string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(text)) // A strings.Builder does not fail.
	return b.String()
}
