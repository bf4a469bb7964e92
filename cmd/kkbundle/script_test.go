package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"kkbundle": main})
}

// runScripts runs the scripts in testdata/<topic>. Besides what params adds,
// they can use `status CODE ARGS...`, which runs kkbundle and checks its exit code.
func runScripts(t *testing.T, topic string, params testscript.Params) {
	t.Helper()
	params.Dir = filepath.Join("testdata", topic)
	params.RequireExplicitExec = true
	params.UpdateScripts = os.Getenv("UPDATE_GOLDEN") != ""
	if params.Cmds == nil {
		params.Cmds = map[string]func(*testscript.TestScript, bool, []string){}
	}
	params.Cmds["status"] = scriptStatus
	testscript.Run(t, params)
}

func TestUsage(t *testing.T) { runScripts(t, "usage", testscript.Params{}) }
