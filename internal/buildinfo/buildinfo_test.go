package buildinfo

import (
	"runtime/debug"
	"testing"
)

func TestRecordedCommit(t *testing.T) {
	checkout := func(modified string) *debug.BuildInfo {
		return &debug.BuildInfo{Settings: []debug.BuildSetting{
			{Key: "vcs.revision", Value: "0123456789abcdef0123456789abcdef01234567"}, {Key: "vcs.modified", Value: modified},
		}}
	}
	for want, info := range map[string]*debug.BuildInfo{
		"0123456789ab":       checkout("false"),
		"0123456789ab-dirty": checkout("true"),
		"ba9876543210":       {Main: debug.Module{Version: "v0.1.1-0.20260102030405-ba9876543210", Sum: "h1:x"}},
		"v0.1.0":             {Main: debug.Module{Version: "v0.1.0", Sum: "h1:x"}},
		"unknown":            {Main: debug.Module{Version: "(devel)"}},
	} {
		if got := recordedCommit(info); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
