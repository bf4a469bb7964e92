package catalog_test

import (
	"fmt"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/repo/internal/catalog"
	"kkbundle.dev/kkbundle/repo/internal/deb"
	"kkbundle.dev/kkbundle/repo/internal/repotest"
	"kkbundle.dev/kkbundle/repo/internal/rpm"
)

// closure takes packages as "name version; Field: value; ...", and returns the result or the reasons as text.
func closure(t *testing.T, format catalog.Format, packages []string, names string) string {
	t.Helper()
	store, err := catalog.NewStore(format, t.TempDir())
	repotest.Must(t, err)
	defer store.Close()
	for _, text := range packages {
		fields := strings.Split(text, "; ")
		name, version, _ := strings.Cut(fields[0], " ")
		record := fmt.Appendf(nil, "Package: %s\nVersion: %s\nFilename: f\nSize: 1\n%s", name, version, strings.Join(fields[1:], "\n"))
		keys := deb.Names(record)
		if format == (rpm.Format{}) {
			record = rpmEntry(name, version, fields[1:])
			_, keys = rpm.Summary(record)
		}
		repotest.Must(t, store.Add(0, record, keys))
	}
	chosen, unmet, err := catalog.Closure(t.Context(), format, store.Lookup, strings.Fields(names))
	repotest.Must(t, err)
	if len(unmet) > 0 {
		return fmt.Sprint(chosen, " ", unmet)
	}
	return fmt.Sprint(chosen)
}

func rpmEntry(name, version string, fields []string) []byte {
	version, release, _ := strings.Cut(version, "-")
	entry := fmt.Appendf(nil, `<package type="rpm"><name>%s</name><version ver=%q rel=%q/><location href="f"/><format>`, name, version, release)
	for _, field := range fields {
		kind, value, _ := strings.Cut(field, ": ")
		entry = fmt.Appendf(entry, `<rpm:%s><rpm:entry name=%q/></rpm:%[1]s>`, kind, strings.ReplaceAll(value, "<", "&lt;"))
	}
	return append(entry, "</format></package>"...)
}

type closureCase struct {
	name, ask, want string
	packages        []string
}

func run(t *testing.T, format catalog.Format, cases []closureCase) {
	t.Helper()
	for _, c := range cases {
		if got := closure(t, format, c.packages, c.ask); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestDebClosure(t *testing.T) {
	run(t, deb.Format{}, []closureCase{
		{"newest, through a cycle, without recommendations", "a", "[a 1 b 1:1 c 1]",
			[]string{"a 1; Pre-Depends: b:any; Recommends: d", "b 9", "b 1:1; Depends: c,\n a", "b 1:1~rc1", "c 1", "d 1"}},
		{"the first alternative that can be had, and nothing of a failed one", "a", "[a 1 d 1]",
			[]string{"a 1; Depends: absent | b | d | e", "b 1; Depends: c, absent", "c 1", "d 1", "e 1"}},
		{"an alternative that is there already", "a", "[a 1 c 1]", []string{"a 1; Depends: c, b | c", "b 1", "c 1"}},
		{"an alternative that does not conflict", "a", "[a 1 b 1 d 1]", []string{"a 1; Depends: b, c | d", "b 1; Breaks: c (<< 2)", "c 1", "d 1"}},
		{"a virtual package by priority", "awk", "[mawk 1]", []string{"gawk 1; Provides: awk; Priority: optional", "mawk 1; Provides: awk; Priority: required"}},
		{"a real package before a provider", "a b", "[a 1 b 1]", []string{"a 1; Provides: b", "b 1"}},
		{"only a versioned Provides meets a version", "a", "[a 1 dd 1]",
			[]string{"a 1; Depends: v (>= 2)", "b 5; Provides: v", "c 5; Provides: v (= 1)", "dd 1; Provides: v (= 2)"}},
		{"an older version when the newest is broken", "a", "[a 1]", []string{"a 2; Depends: absent", "a 1"}},
		{"a later demand lowers an earlier choice", "a b", "[a 1 b 1 lib 1]",
			[]string{"a 2; Depends: lib (= 2)", "a 1; Depends: lib (= 1)", "b 1; Depends: lib (<< 2)", "lib 1", "lib 2"}},
		{"a user's version", "a=1 a", "[a 1]", []string{"a 1", "a 2"}},
		{"demands that exclude each other", "a b", "[b 1 lib 1] map[a:a 1 needs lib >= 2; lib 2 cannot be carried, because b 1 needs lib < 2]",
			[]string{"a 1; Depends: lib (>= 2)", "b 1; Depends: lib (<< 2)", "lib 1", "lib 2"}},
		{"every failure, with its chain", "a z", "[] map[a:a 1 needs b; b 1 needs c >= 2, which no repository has (there is c 1) z:no repository has z]",
			[]string{"a 1; Depends: b", "b 1; Depends: c (>= 2)", "c 1"}},
	})
}

func TestRPMClosure(t *testing.T) {
	run(t, rpm.Format{}, []closureCase{
		{"and, or", "a", "[a 1 d 1 e 1]", []string{"a 1; requires: ((b and absent) or (d and e))", "b 1", "d 1", "e 1"}},
		{"with: one package meets both", "a", "[a 1 b 2]", []string{"a 1; requires: (b >= 2 with b < 3)", "b 1", "b 2", "b 3"}},
		{"without", "a", "[a 1 cc 1]", []string{"a 1; requires: (v without w)", "b 1; provides: v; provides: w", "cc 1; provides: v"}},
		{"if: the host may meet the condition", "a", "[a 1 b 1 c 1]", []string{"a 1; requires: (b if selinux else c)", "b 1", "c 1", "selinux 1"}},
		{"if: an absent branch does no harm", "a", "[a 1]", []string{"a 1; requires: (absent if selinux)", "selinux 1"}},
		{"if: unless the condition is carried", "a selinux", "[a 1] map[selinux:a 1 needs absent, which no repository has]",
			[]string{"a 1; requires: (absent if selinux)", "selinux 1"}},
		{"if: a branch displaces nothing", "a", "[a 1 lib 2]", []string{"a 1; requires: lib; requires: (lib < 2 if selinux)", "lib 1", "lib 2"}},
		{"unless", "a", "[] map[a:a 1 needs absent, which no repository has]", []string{"a 1; requires: (absent unless b)", "b 1"}},
		{"a suggested provider", "a", "[a 1 minimal-langpack 1]",
			[]string{"a 1; requires: langpack; requires: rpmlib(X); suggests: minimal-langpack", "aa 1; provides: langpack", "minimal-langpack 1; provides: langpack"}},
		{"a module's package comes last", "a", "[a 1-1.el9]", []string{"a 1-1.el9", "a 2-1.module+el9"}},
		{"a user's version, and a name that looks like one", "a-1 b-2", "[a 1-2 b-2 1]", []string{"a 1-1", "a 1-2", "a 2-1", "b-2 1", "b 2"}},
	})
}

// Without a memory of failures, this takes 2^60 steps.
func TestClosureOfAHopelessLadder(t *testing.T) {
	var packages []string
	for i := range 60 {
		for _, side := range []string{"l", "r"} {
			packages = append(packages, fmt.Sprintf("%s%d 1; Depends: l%d | r%[3]d", side, i, i+1))
		}
	}
	if got := closure(t, deb.Format{}, packages, "l0"); !strings.HasSuffix(got, "l59 1 needs (l60 or r60), which no repository has]") {
		t.Error(got)
	}
}

func TestClosureAmongManyNames(t *testing.T) {
	packages := []string{"a 1; Depends: p0-0, p2-39999, p3-0 (>= 1) | shared"}
	for i := range 4 {
		var provides strings.Builder
		for j := range 40000 {
			fmt.Fprintf(&provides, "p%d-%d, ", i, j)
		}
		packages = append(packages, fmt.Sprintf("p%d 1; Provides: %sshared", i, &provides))
	}
	if got := closure(t, deb.Format{}, packages, "a"); got != "[a 1 p0 1 p2 1]" {
		t.Error(got)
	}
}
