package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// These scripts must never reach a host: without -f that would be the machine they run on.
func TestInstallUsage(t *testing.T) { runScripts(t, "install", testscript.Params{}) }
