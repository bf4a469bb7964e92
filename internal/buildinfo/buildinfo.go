// Package buildinfo says which release of kkbundle is running.
package buildinfo

// Version is the release. An embedded installer must have the same one.
const Version = "0.1.0"

// Commit is the source revision. The Makefile sets it at link time.
var Commit = "unknown"
