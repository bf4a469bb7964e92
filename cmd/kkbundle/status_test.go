package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestStatus(t *testing.T) {
	// The one host is a server of the test's own, which hangs up at once.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	runScripts(t, "status", testscript.Params{Setup: func(env *testscript.Env) error {
		env.Setenv("HOME", env.WorkDir)
		return os.WriteFile(filepath.Join(env.WorkDir, "cluster.yaml"), fmt.Appendf(nil, `apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata: {name: down}
spec:
  hosts: [{name: node1, address: 127.0.0.1, port: %s, internalAddress: 192.0.2.1, user: root, password: open-sesame}]
  roleGroups: {control-plane: [node1], worker: [node1], etcd: [node1]}
`, port), 0o600)
	}})
}
