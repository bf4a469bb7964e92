package registry

import (
	"path/filepath"
	"strings"
	"testing"

	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/manifest"
)

func TestTarget(t *testing.T) {
	pin := "@sha256:" + strings.Repeat("0", 64)
	rewrite := &manifest.NamespaceRewrite{Src: []string{"kubesphere", "calico"}, Dest: "corp"}
	for _, c := range []struct {
		naming       Naming
		source, want string
	}{
		{Naming{Registry: "h.test"}, "calico/cni:v1", "h.test/calico/cni:v1"},
		{Naming{Registry: "h.test"}, "registry.k8s.io/pause:3.9", "h.test/library/pause:3.9"},
		{Naming{Registry: "h.test:5000/a/b/"}, "ghcr.io:443/x/y/z", "h.test:5000/a/b/x/y/z:latest"},
		{Naming{Registry: "h.test"}, "nginx:1" + pin, "h.test/library/nginx:1" + pin},
		{Naming{Registry: "h.test/p", NamespaceOverride: "flat"}, "ghcr.io/x/y/z:1", "h.test/p/flat/z:1"},
		{Naming{Registry: "h.test", NamespaceRewrite: rewrite}, "kubesphereio/pause:1", "h.test/corpio/pause:1"},
		{Naming{Registry: "h.test", NamespaceRewrite: rewrite}, "calico/calico:1", "h.test/corp/calico:1"},
		{Naming{Registry: "h.test", NamespaceRewrite: rewrite}, "nginx:1", "h.test/corp/library/nginx:1"},
		{Naming{Registry: "h.test", NamespaceOverride: "flat", NamespaceRewrite: rewrite}, "calico/cni:1", "h.test/flat/cni:1"},
	} {
		equal(t, c.source, must(c.naming.Target(c.source)), c.want)
	}
	for _, registry := range []string{"", "https://h.test", "h.test/Upper", "h.test/../x", "user:secret@h.test"} {
		if _, err := (Naming{Registry: registry}).Target("nginx"); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("the registry %q gives the error %v", registry, err)
		}
	}
}

func loadCluster(t *testing.T, dir, roles, registry string) *manifest.Cluster {
	t.Helper()
	c, _, err := manifest.LoadCluster(writeFile(t, filepath.Join(dir, "cluster.yaml"), `apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Cluster
metadata: {name: test}
spec:
  hosts: [{name: a}]
  roleGroups: {etcd: [a], control-plane: [a], worker: [a]`+roles+`}
  registry: {`+registry+"}\n"), manifest.ClusterOptions{Offsite: true})
	check(t, err)
	return c
}

func TestDestinationFor(t *testing.T) {
	cert := newCertificate(t)
	of := func(roles, registry string) Destination {
		return must(DestinationFor(loadCluster(t, cert.dir, roles, registry), ""))
	}

	equal(t, "no settings", of("", ""), Destination{Naming: Naming{Registry: embeddedAddress}, Embedded: true})
	equal(t, "a registry role", of(", registry: [a]", "privateRegistry: h.test").Embedded, true)
	equal(t, "Harbor", of(", registry: [a]", "type: harbor, privateRegistry: h.test").Embedded, false)
	equal(t, "an insecure registry", of("", "privateRegistry: h.test, insecureRegistries: [h.test]").PlainHTTP, true)

	d := of("", `privateRegistry: "h.test:444/p", auths: {h.test: {username: other, password: x}, "h.test:444": {username: u, password: p, certsPath: .}}`)
	equal(t, "login", d.Username+":"+d.Password, "u:p")
	equal(t, "CA", strings.TrimSpace(string(d.CA)), strings.TrimSpace(string(cert.pem)))
	equal(t, "warnings for an absent certsPath", len(of("", "privateRegistry: h.test, auths: {h.test: {certsPath: absent}}").Warnings), 1)

	_, err := DestinationFor(loadCluster(t, cert.dir, "", "privateRegistry: h.test, auths: {h.test: {caFile: key.pem}}"), "")
	fails(t, err, fault.Invalid, "cluster.yaml:7", "no certificate")
}
