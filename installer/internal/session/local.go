package session

import (
	"context"
	"encoding/json"
	"os"
	"runtime"
	"strings"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/facts"
	"kkbundle.dev/kkbundle/installer/internal/preflight"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
	"kkbundle.dev/kkbundle/manifest"
)

// connectLocal makes this machine the one host of a cluster.
func (s *Session) connectLocal(ctx context.Context) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return fault.Invalid.Errorf("with no -f this machine is the cluster, which needs Linux and root: use sudo, or name other hosts with -f cluster.yaml")
	}
	conn := remote.Local(ctx)
	conn.SetLog("local", s.Log.Write)
	h, err := s.examine(ctx, conn, func(text string) { s.Tell("local", text) })
	if err != nil {
		return fault.Unmet.Wrap(err)
	}
	s.File, err = localCluster(h.Facts, s.Bundle)
	if err == nil && s.takesAnyCluster() && h.Facts.State.Cluster != nil {
		var files map[string][]byte
		files, err = converge.Read(ctx, conn, recordFiles...)
		describeRecorded(s.File, h, files)
	}
	if err != nil {
		_ = conn.Close()
		return err
	}
	s.local = true
	s.include(h, &s.File.Spec.Hosts[0])
	return nil
}

// localCluster returns the Cluster of one machine with every role.
func localCluster(f *facts.Facts, bundle *artifact.Bundle) (*manifest.Cluster, error) {
	address, ok := f.Network.MainAddress()
	if !ok {
		return nil, fault.Unmet.Errorf("this machine has no IPv4 address but its loopback: give one of its network interfaces an address")
	}
	name, _ := json.Marshal(f.Hostname)
	roles := "control-plane: [NAME], worker: [NAME]"
	if bundle == nil || len(bundle.Index().FilesOf(artifact.Etcd)) > 0 {
		roles += ", etcd: [NAME]"
	}
	text := strings.ReplaceAll(`apiVersion: `+manifest.APIVersion+`
kind: Cluster
metadata: {name: `+localName+`}
spec:
  hosts: [{name: NAME, address: `+address.String()+`}]
  roleGroups: {`+roles+`}
  kubernetes: {autoRenewCerts: true}
`, "NAME", string(name))
	file, _, err := manifest.ParseCluster(preflight.NoFile, []byte(text), manifest.ClusterOptions{})
	return file, err
}

// chooseLocalNetwork spares a new cluster that has no file the need for the default plugin, which a file that names none asks for.
func (s *Session) chooseLocalNetwork() {
	usual := catalog.Plugins[0]
	if s.local && !s.Cluster.State.Settled && !catalog.HasImage(s.Bundle.Index(), catalog.MainRole(usual)) {
		s.File.Spec.Network.Plugin = catalog.NetworkBridge
		s.Cluster.Notef("the network is bridge, since the bundle has no %s", usual)
	}
}
