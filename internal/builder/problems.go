package builder

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/builder/fetch"
	"kkbundle.dev/kkbundle/internal/builder/imagearchive"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/registry"
)

// problem is one reason why the bundle cannot be built.
type problem struct {
	subject, kind, detail, fix string
}

func (p *problem) Error() string { return p.detail + "; " + p.fix }

func (b *builder) fail(subject string, err error) {
	p := classify(err)
	p.subject = subject
	b.mu.Lock()
	defer b.mu.Unlock()
	b.problems = append(b.problems, p)
}

func classify(err error) problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return *p
	}
	if pull, ok := errors.AsType[*registry.PullError](err); ok {
		return problem{kind: pull.Reason, detail: pull.Detail, fix: pull.Fix}
	}
	if archive, ok := errors.AsType[*imagearchive.Error](err); ok {
		return problem{kind: archive.Kind, detail: archive.Detail, fix: archive.Fix}
	}
	p := problem{kind: "unavailable", detail: err.Error(), fix: "check the network and the proxy variables, or use a --mirror"}
	status, answered := errors.AsType[*fetch.StatusError](err)
	_, mismatch := errors.AsType[*fetch.MismatchError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, local := errors.AsType[*fs.PathError](err)
	switch {
	case mismatch:
		p.kind = "wrong checksum"
		p.fix = "check where the file comes from, and the hash"
	case untrusted:
		p.fix = "add the server's or the proxy's CA to this machine's trusted ones"
	case local:
		p.kind = "unreadable"
		p.fix = "check the path; a relative one starts at the directory of the file that names it"
	case answered && status.Code == http.StatusUnauthorized:
		p.kind = "credentials refused"
		p.fix = "give the credentials in the URL, as https://USER:PASSWORD@HOST/PATH"
	case answered && status.Code == http.StatusForbidden:
		p.kind = "denied or absent"
		p.fix = "check the version, the architecture and the credentials, or give a url or localPath"
	case errors.Is(err, fs.ErrNotExist):
		p.kind = "not found"
		p.fix = "check that this version exists for this architecture, or give a url or localPath"
	}
	return p
}

// problemTable is all the problems as one error.
type problemTable []problem

func (t problemTable) Error() string {
	rows := slices.Clone(t)
	slices.SortFunc(rows, func(x, y problem) int {
		return cmp.Or(cmp.Compare(x.kind, y.kind), cmp.Compare(x.subject, y.subject), cmp.Compare(x.detail, y.detail))
	})
	rows = slices.Compact(rows)
	var text strings.Builder
	fmt.Fprintf(&text, "%s, found before the large downloads; no bundle was written\n\n", progress.Count(len(rows), "problem"))
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WHAT\tPROBLEM\tDETAIL")
	var fixes []string
	for _, p := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\n", p.subject, p.kind, strings.Join(strings.Fields(p.detail), " "))
		if fix := "\n  " + p.kind + ": " + p.fix; !slices.Contains(fixes, fix) {
			fixes = append(fixes, fix)
		}
	}
	_ = table.Flush()
	return text.String() + "\nto fix:" + strings.Join(fixes, "")
}

// label names a file for people, such as "kubelet v1.34.3 amd64".
func label(f artifact.File) string {
	if f.OS != nil {
		return "packages for " + f.OS.ID + " " + f.OS.Version + " " + f.Arch
	}
	return strings.Join(strings.Fields(strings.Join([]string{string(f.Component), f.Name, f.Version, f.Arch}, " ")), " ")
}
