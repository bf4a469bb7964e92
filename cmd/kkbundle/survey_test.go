package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestSurvey(t *testing.T) { runScripts(t, "survey", testscript.Params{}) }
