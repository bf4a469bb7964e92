//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

// needParts skips a scenario unless a directory of hand-built parts is given, and fails it if that lacks one
// of names. Each is an image's full name, a download's URL, or a path such as bin/kk. Call it before the lab starts.
func needParts(t *testing.T, names ...string) upstream.Parts {
	t.Helper()
	parts := upstream.GivenParts()
	if parts == "" {
		t.Skipf("set %s to a directory with %s", upstream.PartsVariable, strings.Join(names, ", "))
	}
	missing, err := parts.Missing(names...)
	check(t, err)
	if len(missing) > 0 {
		t.Fatalf("%s (%s) lacks %s", upstream.PartsVariable, parts, strings.Join(missing, ", "))
	}
	return parts
}
