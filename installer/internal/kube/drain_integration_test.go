//go:build integration

package kube_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/testutil/apitest"
	"kkbundle.dev/kkbundle/internal/testutil/catalogtest"
)

// The oldest API server has only the beta of evictions. With no kubelet, the node is dead and no pod finishes stopping.
func TestDrainOnRealAPIServers(t *testing.T) {
	binaries := catalogtest.Binaries(t, "kube-apiserver")
	for _, program := range []string{binaries[0], binaries[len(binaries)-1]} {
		server := apitest.StartServer(t, program)
		t.Run(server.Version, func(t *testing.T) {
			api, ctx := server.ControlPlane(t), t.Context()
			apitest.Eventually(t, func() error { return api.Ready(ctx) })
			server.Must(t, []byte(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}`), "create", "-f", "-")
			server.Must(t, nil, "create", "serviceaccount", "pods")
			for name, owner := range map[string]string{"replica": "ReplicaSet", "daemon": "DaemonSet", "bare": "ConfigMap"} {
				server.Must(t, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {"app": %[1]q},
					"ownerReferences": [{"apiVersion": "apps/v1", "kind": %q, "name": "o", "uid": "1", "controller": %t}]},
					"spec": {"nodeName": "a", "serviceAccountName": "pods", "automountServiceAccountToken": false, "containers": [{"name": "c", "image": "i"}]}}`,
					name, owner, name != "bare"), "create", "-f", "-")
			}
			state := func() string {
				return string(server.Must(t, nil, "get", "node/a", "pod/daemon", "pod/replica", "--output",
					`go-template={{range .items}}{{.metadata.name}}={{if or .spec.unschedulable .metadata.deletionTimestamp}}leaving{{else}}stays{{end}} {{end}}`))
			}
			d := &kube.Drainer{API: func() kube.Client { return api.Client }, Timeout: time.Minute}
			catalogtest.Contains(t, fmt.Sprint(d.Drain(ctx, "a"), state()), "default/bare", "a=stays daemon=stays replica=stays")
			d.Force = true

			// No controller manager runs here, so the pods of a live node must wait.
			ready := func(status string) {
				patch := json.RawMessage(`{"status": {"conditions": [{"type": "Ready", "status": "` + status + `"}]}}`)
				catalogtest.Contains(t, fmt.Sprint(api.Patch(ctx, kube.NodePath("a")+"/status", patch), kube.Cordon(ctx, api.Client, "a")), "<nil> <nil>")
			}
			ready("True")
			left, err := kube.Evict(d, ctx, "a", map[string]bool{}, true)
			catalogtest.Contains(t, fmt.Sprint(left, err, state()), "has not noticed the cordon", "replica=stays")
			ready("Unknown")

			left, err = kube.Evict(d, ctx, "a", map[string]bool{"the UID of a pod that these have replaced": true}, true)
			catalogtest.Contains(t, fmt.Sprint(left, err, state()), "[] <nil>", "replica=stays")

			catalogtest.Contains(t, fmt.Sprint(d.Drain(ctx, "a"), state()), "<nil>", "a=leaving daemon=stays replica=leaving")
			catalogtest.Contains(t, fmt.Sprint(kube.Uncordon(ctx, api.Client, "a"), state()), "<nil>", "a=stays")

			server.Must(t, nil, "cordon", "a")
			catalogtest.Contains(t, fmt.Sprint(d.Drain(ctx, "a"), kube.Uncordon(ctx, api.Client, "a"), state()), "<nil> <nil>", "a=leaving")
		})
	}
}
