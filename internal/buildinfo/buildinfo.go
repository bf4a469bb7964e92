// Package buildinfo says which release and build of kkbundle is running.
package buildinfo

import (
	"regexp"
	"runtime/debug"
	"slices"
)

// Version is the release. An embedded installer must have the same one.
const Version = "0.1.0"

// commit is set at link time by the Makefile.
var commit string

// commitLength is how much of a commit's hash is shown. Go's pseudo-versions hold as much.
const commitLength = 12

const unknown, dirty = "unknown", "-dirty"

// Commit returns the source revision, followed by -dirty if files had been changed.
func Commit() string {
	if commit != "" {
		return commit
	}
	info, _ := debug.ReadBuildInfo()
	return recordedCommit(info)
}

var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

// recordedCommit reads what the go command notes of a checkout or, for `go install MODULE@VERSION`, of the module.
func recordedCommit(info *debug.BuildInfo) string {
	if info == nil {
		return unknown
	}
	for _, s := range info.Settings {
		if s.Key == "vcs.revision" {
			revision := s.Value[:min(len(s.Value), commitLength)]
			if slices.Contains(info.Settings, debug.BuildSetting{Key: "vcs.modified", Value: "true"}) {
				revision += dirty
			}
			return revision
		}
	}
	if match := pseudoVersion.FindStringSubmatch(info.Main.Version); match != nil {
		return match[1]
	}
	if info.Main.Sum != "" { // A tag names the commit.
		return info.Main.Version
	}
	return unknown
}
