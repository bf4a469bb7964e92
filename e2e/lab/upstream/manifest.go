package upstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// Runtime is a container runtime, as a Manifest names it.
type Runtime struct{ Type, Version string }

// The runtimes on offer.
var (
	WithContainerd  = Runtime{"containerd", Containerd}
	WithContainerd2 = Runtime{"containerd", Containerd2}
	WithDocker      = Runtime{"docker", Docker}
)

// Manifest describes a bundle that can be built from what is on offer.
// The zero value is the default Kubernetes version with containerd 1.x.
type Manifest struct {
	Kubernetes string
	Runtime    Runtime
	Images     []string // besides Busybox
}

func (m Manifest) withDefaults() Manifest {
	m.Kubernetes = cmp.Or(m.Kubernetes, Kubernetes)
	m.Runtime = cmp.Or(m.Runtime, WithContainerd)
	return m
}

// YAML returns the Manifest file. It pins the components, since each is on offer in one
// version only, and leaves the images of Kubernetes for kkbundle to add.
func (m Manifest) YAML() string {
	m = m.withDefaults()
	return fmt.Sprintf(`apiVersion: kubekey.kubesphere.io/v1alpha2
kind: Manifest
metadata:
  name: lab
spec:
  arches: [amd64]
  operatingSystems:
    - {arch: amd64, type: linux, id: debian, version: "12", repository: {iso: {url: %q}}}
  kubernetesDistributions:
    - {type: kubernetes, version: v%s}
  components:
    containerRuntimes:
      - {type: %s, version: %s}
    runc: {version: v%s}
    cni: {version: v%s}
    crictl: {version: v%s}
    etcd: {version: v%s}
    helm: {version: v%s}
  images:
    - %s
`, ISOURL, m.Kubernetes, m.Runtime.Type, m.Runtime.Version, Runc, CNI, Crictl, Etcd, Helm,
		strings.Join(append([]string{Busybox}, m.Images...), "\n    - "))
}

// Prepare makes whatever a build of the Manifest will ask for and the cache lacks.
func (c *Cache) Prepare(ctx context.Context, m Manifest) error {
	m = m.withDefaults()
	runtime, err := c.runtimeRelease(m.Runtime)
	if err != nil {
		return err
	}
	dir, err := c.KubernetesDir(ctx, m.Kubernetes)
	if err != nil {
		return err
	}
	for _, r := range slices.Concat(c.commonReleases(), kubernetesReleases(m.Kubernetes, dir), []release{runtime}) {
		if err := c.publish(ctx, r); err != nil {
			return err
		}
	}
	if err := inOrder(ctx, c.iso, c.charts); err != nil {
		return err
	}
	return c.kubernetesImages(ctx, m.Kubernetes, dir)
}
