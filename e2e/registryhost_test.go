//go:build e2e

package e2e

import (
	"slices"
	"testing"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
	"kkbundle.dev/kkbundle/manifest"
)

// TestRegistryHost starts inside the gap with a survey, and then takes KubeKey's
// three steps: a registry on a host of its own, the images, the cluster.
func TestRegistryHost(t *testing.T) {
	const password, registry = "survey-secret", "dockerhub.kubekey.local"
	s := newScenario(t, "registry-host", 2, upstream.Kubernetes)
	node, registryHost := s.Hosts[0], s.Hosts[1]
	check(t, node.AddUser("ops", password))
	// sudo makes its own folders when it is first used.
	node.Sh(`echo "$1" | su ops -c 'sudo -S true'`, password).Must(t)

	require(t, "a survey gives a Manifest that builds", func(t *testing.T) {
		unchanged(t, s.Hosts, func() { s.Kkbundle("survey", "-f", "cluster.yaml", "-o", "surveyed.yaml").Must(t) })
		lacks(t, "the Manifest", read(t, "surveyed.yaml"), password, "10.77.0.", "PRIVATE KEY")
		write(t, "pinned.yaml", pinToLab(t, s, "surveyed.yaml"))
		s.bundle = lab.Path("bundle.tar.gz")
		s.Build("-m", "pinned.yaml", "-f", "cluster.yaml").Must(t)
		s.Kkbundle("verify", "-f", "cluster.yaml").Must(t)
	})

	require(t, "init registry", func(t *testing.T) {
		s.Kkbundle("init", "registry", "-f", "cluster.yaml", "-a", s.bundle, "-y").Must(t)
		curl := func(args ...string) lab.Result {
			trusting := []string{"curl", "-sS", "-o", "/dev/null", "-w", "%{http_code}", "--cacert", "/etc/docker/certs.d/" + registry + "/ca.crt"}
			return node.Run(append(trusting, args...)...)
		}
		equal(t, "health", curl("https://"+registry+"/healthz").Must(t), "200")
		equal(t, "a push without the credential", curl("-X", "POST", "https://"+registry+"/v2/library/x/blobs/uploads/").Must(t), "401")
		const catalog, certs = "https://" + registry + "/v2/_catalog", "/etc/docker/certs.d/" + registry
		equal(t, "a stranger's read", curl(catalog).Must(t), "401")
		equal(t, "a node's read", curl("--cert", certs+"/client.cert", "--key", certs+"/client.key", catalog).Must(t), "200")
		contains(t, "the registry's address", node.Run("getent", "hosts", registry).Must(t), registryHost.Address)
		node.Run("test", "-e", "/usr/local/bin/kubelet").Want(t, 1)
	})

	require(t, "artifact images push", func(t *testing.T) {
		s.Kkbundle("artifact", "images", "push", "-f", "cluster.yaml", "-a", s.bundle).Must(t)
		registryHost.Sh(`test -n "$(find /mnt/registry -size +10M)"`).Must(t)
	})

	require(t, "create cluster", func(t *testing.T) {
		s.Kkbundle("create", "cluster", "-f", "cluster.yaml", "-a", s.bundle, "--with-packages", "--skip-push-images", "-y").Must(t)
		s.wantNodes(t, upstream.Kubernetes, upstream.WithContainerd, "node1")
		s.wantImagesFrom(t, registry+"/")
		s.greet(t, "node1", "node1")
		registryHost.Run("test", "-e", "/usr/local/bin/kubelet").Want(t, 1)
	})

	t.Run("images that are pushed later", func(t *testing.T) { testLaterImages(t, s, node, registry) })

	t.Run("status with no file", func(t *testing.T) {
		result := onHost(node, "status")
		result.Want(t, 0, "cluster lab is healthy", "ETCD (kubekey)", "leader", registry, "registry replicas on node2")
		lacks(t, "the report", result.Output(), "warning")
		result = onHost(registryHost, "status")
		result.Want(t, 1, "cannot see whether cluster lab is healthy", registry)
		lacks(t, "the report", result.Stdout, "error", "warning")
		registryHost.Run("systemctl", "stop", "registry").Must(t)
		onHost(node, "status").Want(t, 1, "cluster lab is not healthy")
	})
}

// pinToLab checks a surveyed Manifest, and returns it with the component versions and the packages that the lab has.
func pinToLab(t *testing.T, s *scenario, file string) string {
	t.Helper()
	surveyed, warnings, err := manifest.LoadManifest(lab.Path(file))
	check(t, err)
	if len(warnings) > 0 || len(surveyed.Spec.OperatingSystems) != 1 {
		t.Fatalf("want one operating system and no warnings, got %v for:\n%s", warnings, read(t, file))
	}
	system := &surveyed.Spec.OperatingSystems[0]
	equal(t, "the system", system.ID+" "+system.Version+" "+system.Arch, "debian 12 amd64")
	for _, missing := range []string{"iptables", upstream.ExtraPackage} {
		if !slices.Contains(system.Packages, missing) {
			t.Errorf("the packages %q lack %s", system.Packages, missing)
		}
	}

	check(t, s.WriteManifest("manifest.yaml", upstream.Manifest{}))
	offered, _, err := manifest.LoadManifest(lab.Path("manifest.yaml"))
	check(t, err)
	system.Packages, system.Repository = nil, offered.Spec.OperatingSystems[0].Repository
	surveyed.Spec.Components = offered.Spec.Components
	surveyed.Spec.Images = append(surveyed.Spec.Images, upstream.Busybox)
	pinned, err := surveyed.YAML()
	check(t, err)
	return string(pinned)
}
