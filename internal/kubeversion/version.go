// Package kubeversion is the one place that knows how Kubernetes releases
// differ. Other packages ask it for a release's Traits instead of comparing
// version numbers themselves.
package kubeversion

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Version is a release of Kubernetes, or of a component that is numbered like it.
type Version struct {
	Major, Minor, Patch int
	// Pre is a pre-release such as "rc.1".
	Pre string
}

var (
	exact = regexp.MustCompile(`^v?(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})(?:-((?:alpha|beta|rc)\.\d{1,3}))?$`)
	loose = regexp.MustCompile(`^v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?(?:[-+_.~].*)?$`)
)

// Parse reads an exact Kubernetes release such as v1.30.3; the v is optional.
// It refuses releases older than OldestMinor.
func Parse(s string) (Version, error) {
	m := exact.FindStringSubmatch(s)
	if m == nil {
		return Version{}, fmt.Errorf("%q is not a Kubernetes version: write all three numbers, such as v1.30.3", s)
	}
	v := fromDigits(m[1], m[2], m[3])
	v.Pre = m[4]
	if v.Major != 1 || v.Minor < OldestMinor {
		return Version{}, fmt.Errorf("%s is not a supported Kubernetes version: use v1.%d.0 or a later v1 release", v, OldestMinor)
	}
	return v, nil
}

// ParseComponent reads the numbers that begin a component's version or an image's
// tag, such as 3.5.15-0, v3.8 or 2.9.6-alpine. It reports false for a tag like "latest".
func ParseComponent(s string) (Version, bool) {
	m := loose.FindStringSubmatch(s)
	if m == nil {
		return Version{}, false
	}
	return fromDigits(m[1], m[2], m[3]), true
}

// CompareComponents orders two components' versions. One without numbers is older than any other.
func CompareComponents(a, b string) int {
	va, _ := ParseComponent(a)
	vb, _ := ParseComponent(b)
	return va.Compare(vb)
}

// Before reports whether a component's version is known to be older than another. A tag with no numbers, such as "stable", is not.
func Before(version, than string) bool {
	_, numbered := ParseComponent(version)
	return numbered && CompareComponents(version, than) < 0
}

func fromDigits(major, minor, patch string) Version {
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // An absent patch is 0.
		return n
	}
	return Version{Major: number(major), Minor: number(minor), Patch: number(patch)}
}

// String gives the version with its v, as download URLs and image tags have it.
func (v Version) String() string {
	s := fmt.Sprintf("v%d.%d.%d", v.Major, v.Minor, v.Patch)
	if v.Pre != "" {
		s += "-" + v.Pre
	}
	return s
}

// AtLeast reports whether v is Kubernetes 1.minor or later.
func (v Version) AtLeast(minor int) bool { return v.Minor >= minor }

// Compare orders versions, with a pre-release before its release.
func (v Version) Compare(w Version) int {
	if c := cmp.Or(cmp.Compare(v.Major, w.Major), cmp.Compare(v.Minor, w.Minor), cmp.Compare(v.Patch, w.Patch)); c != 0 {
		return c
	}
	if v.Pre == "" || w.Pre == "" {
		return cmp.Compare(len(w.Pre), len(v.Pre))
	}
	vStage, vCount, _ := strings.Cut(v.Pre, ".")
	wStage, wCount, _ := strings.Cut(w.Pre, ".")
	return cmp.Or(cmp.Compare(vStage, wStage), cmp.Compare(len(vCount), len(wCount)), cmp.Compare(vCount, wCount))
}
