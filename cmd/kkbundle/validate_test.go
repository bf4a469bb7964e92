package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestValidate(t *testing.T) { runScripts(t, "validate", testscript.Params{}) }
