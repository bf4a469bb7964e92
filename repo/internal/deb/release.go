package deb

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxRelease limits a Release file. Ubuntu's has 250 kB.
const MaxRelease = 8 << 20

// Release is a suite's list of index files.
type Release struct {
	Suite, Codename, Version string
	Architectures            []string
	// ValidUntil is zero if the file does not expire.
	ValidUntil time.Time
	// ByHash says that each index is also served under its hash, which a mirror's update cannot change midway.
	ByHash bool
	// SeparateAll says that the packages for all architectures are only in binary-all.
	SeparateAll bool
	Files       map[string]IndexFile
}

// IndexFile is one file that a Release lists.
type IndexFile struct {
	Digest string
	Size   int64
}

// ParseRelease reads the text of a Release file.
func ParseRelease(text []byte) (Release, error) {
	field := func(name string) string { return Field(text, name) }
	r := Release{
		Suite: field("Suite"), Codename: field("Codename"), Version: field("Version"), Architectures: strings.Fields(field("Architectures")),
		ByHash: field("Acquire-By-Hash") == "yes", Files: map[string]IndexFile{},
	}
	r.SeparateAll = slices.Contains(r.Architectures, "all") && field("No-Support-for-Architecture-all") == ""
	for _, layout := range []string{"Mon, _2 Jan 2006 15:04:05 MST", "Mon, _2 Jan 2006 15:04:05 -0700"} {
		if t, err := time.Parse(layout, field("Valid-Until")); err == nil {
			r.ValidUntil = t
		}
	}
	for _, algorithm := range []string{"SHA512", "SHA256"} {
		for line := range strings.Lines(field(algorithm)) {
			words := strings.Fields(line)
			if len(words) != 3 {
				return Release{}, fmt.Errorf("the line %.100q is malformed", line)
			}
			size, err := strconv.ParseUint(words[1], 10, 63)
			if err != nil {
				return Release{}, fmt.Errorf("the line %.100q is malformed", line)
			}
			r.Files[words[2]] = IndexFile{Digest: strings.ToLower(algorithm + ":" + words[0]), Size: int64(size)}
		}
	}
	if len(r.Files) == 0 {
		return Release{}, errors.New("it lists no file with a SHA-256 or SHA-512 hash")
	}
	return r, nil
}
