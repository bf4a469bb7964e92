package rpm

import (
	"bytes"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"html"
	"io"
	"regexp"
	"strings"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
)

// RepomdPath is where a repository lists its index files.
const RepomdPath = "repodata/repomd.xml"

// MaxRepomd limits repomd.xml, which has a few kB.
const MaxRepomd = 1 << 20

// Repomd is a repository's index files.
type Repomd struct {
	// Filelists has no Path if the repository has none.
	Primary, Filelists IndexFile
	// Files are the paths of all that dnf or yum may read in order to install, which leaves out change logs.
	Files []string
}

// IndexFile is one file that repomd.xml lists. Size may be zero for unknown, and Digest empty for a weak hash.
type IndexFile struct {
	Path, Digest string
	Size         int64
}

// ParseRepomd reads repomd.xml.
func ParseRepomd(r io.Reader) (Repomd, error) {
	var x struct {
		XMLName xml.Name `xml:"repomd"`
		Data    []struct {
			Type     string      `xml:"type,attr"`
			Checksum checksumXML `xml:"checksum"`
			Location locationXML `xml:"location"`
			Size     uint32      `xml:"size"`
		} `xml:"data"`
	}
	if err := xml.NewDecoder(io.LimitReader(r, MaxRepomd)).Decode(&x); err != nil {
		return Repomd{}, err
	}
	var md Repomd
	for _, d := range x.Data {
		name, err := catalog.CleanPath(d.Location.Href)
		if err != nil {
			return Repomd{}, err
		}
		if !strings.HasPrefix(d.Type, "other") {
			md.Files = append(md.Files, name)
		}
		switch file := (IndexFile{Path: name, Digest: d.Checksum.digest(), Size: int64(d.Size)}); d.Type {
		case "primary":
			md.Primary = file
		case "filelists":
			md.Filelists = file
		}
	}
	if md.Primary.Path == "" {
		return Repomd{}, errors.New("it lists no primary index")
	}
	return md, nil
}

var versionElement = regexp.MustCompile(`<version\s[^>]*/>`)

var location = regexp.MustCompile(`<location\s[^>]*?(/>|>\s*</location>)`)

// Index returns, by path, the index files of a repository in which each package lies at its Path.
// fileLists has the packages' elements of filelists.xml, by FileListID.
func Index(packages []*catalog.Package, fileLists map[string][]byte) map[string][]byte {
	const namespace = "http://linux.duke.edu/metadata/"
	var primary, lists, repomd bytes.Buffer
	fmt.Fprintf(&primary, `%s<metadata xmlns="%scommon" xmlns:rpm="%[2]srpm" packages="%d">`+"\n", xml.Header, namespace, len(packages))
	fmt.Fprintf(&lists, `%s<filelists xmlns="%sfilelists" packages="%d">`+"\n", xml.Header, namespace, len(packages))
	for _, p := range packages {
		fmt.Fprintf(&primary, "%s\n", location.ReplaceAllLiteral(p.Record, []byte(`<location href="`+escape(p.Path)+`"/>`)))
		if entry := fileLists[ID(p)]; entry != nil {
			fmt.Fprintf(&lists, "%s\n", entry)
		} else { // yum wants as many here as in primary.xml: https://github.com/rpm-software-management/yum/blob/4ed2552/yum/sqlitesack.py#L986
			fmt.Fprintf(&lists, `<package pkgid="%s" name="%s" arch="%s">%s</package>`+"\n", ID(p), html.EscapeString(p.Name), html.EscapeString(p.Arch), versionElement.Find(p.Record))
		}
	}
	primary.WriteString("</metadata>\n")
	lists.WriteString("</filelists>\n")

	files := map[string][]byte{}
	fmt.Fprintf(&repomd, `%s<repomd xmlns="%srepo">`+"\n  <revision>1</revision>\n", xml.Header, namespace)
	add := func(kind string, plain []byte) {
		name := "repodata/" + kind + ".xml.gz"
		packed := catalog.Gzip(plain)
		files[name] = packed
		fmt.Fprintf(&repomd, `  <data type="%s">
    <checksum type="sha256">%x</checksum>
    <open-checksum type="sha256">%x</open-checksum>
    <location href="%s"/>
    <timestamp>1</timestamp>
    <size>%d</size>
    <open-size>%d</open-size>
  </data>
`, kind, sha256.Sum256(packed), sha256.Sum256(plain), name, len(packed), len(plain))
	}
	add("primary", primary.Bytes())
	add("filelists", lists.Bytes())
	repomd.WriteString("</repomd>\n")
	files[RepomdPath] = repomd.Bytes()
	return files
}

// ID returns the FileListID of the package's element in filelists.xml.
func ID(p *catalog.Package) string {
	_, sum, _ := strings.Cut(p.Digest, ":")
	return sum
}
