package backup

import (
	"encoding/json"
	"slices"
	"testing"

	"kkbundle.dev/kkbundle/installer/internal/host/container"
	"kkbundle.dev/kkbundle/installer/internal/kube"
)

func TestOnlyASandboxThatThePluginDoesNotKnowIsRenewed(t *testing.T) {
	var pods []kube.Pod
	need(0, json.Unmarshal([]byte(`[
		{"metadata": {"uid": "untouched", "annotations": {"sandbox": "1"}}},
		{"metadata": {"uid": "rebooted", "annotations": {"sandbox": "gone"}}},
		{"metadata": {"uid": "was-pending"}},
		{"metadata": {"uid": "on-the-host"}, "spec": {"hostNetwork": true}}]`), &pods))(t)
	running := []container.Sandbox{{ID: "1", Pod: "untouched"}, {ID: "2", Pod: "rebooted"}, {ID: "3", Pod: "was-pending"}, {ID: "4", Pod: "on-the-host"}, {ID: "5", Pod: "made-since"}}
	want := slices.Clone(running[1:3])
	if got := unbookedAmong(running, pods, "sandbox"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
