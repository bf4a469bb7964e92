package upstream

import (
	"context"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	kubeVIPVersion = "v0.7.2"
	flannelVersion = "v0.28.9"
	multusVersion  = "v3.9.3"
)

// Images that are compiled when a Manifest first lists them.
const (
	KubeVIP = "ghcr.io/kube-vip/kube-vip:" + kubeVIPVersion
	// Flannel also needs its CNI plugin's image and its YAML, which are Parts.
	Flannel = "ghcr.io/flannel-io/flannel:" + flannelVersion
	Multus  = "ghcr.io/k8snetworkplumbingwg/multus-cni:" + multusVersion
)

// listedImage publishes one of the images above. Any other needs nothing.
func (c *Cache) listedImage(ctx context.Context, reference string) error {
	switch reference {
	case KubeVIP:
		return c.kubeVIPImage(ctx)
	case Flannel:
		return c.flannelImage(ctx)
	case Multus:
		return c.multusImage(ctx)
	}
	return nil
}

// https://github.com/kube-vip/kube-vip/blob/v0.7.2/Dockerfile
func (c *Cache) kubeVIPImage(ctx context.Context) error {
	binaries := c.fromModule("kube-vip", module{
		path:     "github.com/kube-vip/kube-vip",
		version:  kubeVIPVersion,
		binaries: map[string]string{"kube-vip": "."},
		ldflags:  "-X main.Version=" + kubeVIPVersion,
	})
	return c.once(ctx, "image-kube-vip", func(ctx context.Context) error {
		return c.pushImages(ctx, []image{{
			reference: KubeVIP,
			config:    v1.Config{Entrypoint: []string{"/kube-vip"}},
			scratch:   true,
			trees:     []string{c.Path("kube-vip/bin")},
		}})
	}, binaries)
}

// https://github.com/flannel-io/flannel/blob/v0.28.9/images/Dockerfile
func (c *Cache) flannelImage(ctx context.Context) error {
	const path = "github.com/flannel-io/flannel"
	binaries := c.fromModule("flannel", module{
		path:     path,
		version:  flannelVersion,
		binaries: map[string]string{"opt/bin/flanneld": ".", "opt/bin/install-conf": "./cmd/install_conf"},
		ldflags:  "-X " + path + "/pkg/version.Version=" + flannelVersion,
		env:      []string{"CGO_ENABLED=1"},
		// No scenario can use Tencent Cloud's backend, and not every module proxy serves its SDK.
		edits: []edit{{"main.go", `_ ".*/backend/tencentvpc"`, ""}},
	})
	return c.once(ctx, "image-flannel", func(ctx context.Context) error {
		return c.pushImages(ctx, []image{{
			reference: Flannel,
			config:    v1.Config{Entrypoint: []string{"/opt/bin/flanneld"}},
			trees:     []string{c.Path("flannel/bin")},
		}})
	}, binaries, c.baseLayer)
}

// https://github.com/k8snetworkplumbingwg/multus-cni/blob/v3.9.3/images/Dockerfile
func (c *Cache) multusImage(ctx context.Context) error {
	const path = "gopkg.in/k8snetworkplumbingwg/multus-cni.v3"
	source := module{
		path:     path,
		version:  multusVersion,
		binaries: map[string]string{"usr/src/multus-cni/bin/multus": "./cmd"},
		ldflags:  "-X " + path + "/pkg/multus.version=" + multusVersion,
		// The Dockerfile's Go. The entry point writes the API server's IPv4 address in brackets, which today's net/url refuses.
		env: []string{"GOTOOLCHAIN=go1.17.9"},
	}
	return c.once(ctx, "image-multus", func(ctx context.Context) error {
		dir, err := source.download(ctx, c.dir)
		if err != nil {
			return err
		}
		root := c.Path("multus-root")
		if err := extractDebian(ctx, root, "base-files,bash,coreutils,grep,sed,mawk,python3"); err != nil {
			return err
		}
		if err := symlink("mawk", filepath.Join(root, "usr/bin/awk")); err != nil {
			return err
		}
		if err := run(ctx, root, []string{"install", filepath.Join(dir, "images/entrypoint.sh"), "."}); err != nil {
			return err
		}
		return c.pushImages(ctx, []image{{
			reference: Multus,
			config:    v1.Config{Entrypoint: []string{"/entrypoint.sh"}},
			scratch:   true,
			trees:     []string{root, c.Path("multus/bin")},
		}})
	}, c.fromModule("multus", source))
}
