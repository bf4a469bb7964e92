package upstream

import (
	"context"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Images that are always on offer, besides those of Kubernetes.
const (
	// Busybox has a shell, wget, nslookup and httpd.
	Busybox = "docker.io/library/busybox:1"
	// HAProxy is started as the official image is.
	HAProxy = "docker.io/library/haproxy:2.6"
	// Greeter is Busybox under a name that only the chart mentions.
	Greeter = "quay.io/lab/greeter:1.0"
)

// extractDebian makes root hold the files of Debian packages, named with commas between, and of those that they depend on.
func extractDebian(ctx context.Context, root, packages string) error {
	if err := os.RemoveAll(root); err != nil {
		return err
	}
	return run(ctx, filepath.Dir(root), []string{"mmdebstrap", "--variant=extract", "--include=" + packages, "bookworm", root})
}

// baseLayer holds what the binaries in the images need: a C library, a shell, and kube-proxy's tools.
// https://github.com/kubernetes/release/blob/master/images/build/distroless-iptables/distroless/Dockerfile
func (c *Cache) baseLayer(ctx context.Context) error {
	return c.once(ctx, "base-layer", func(ctx context.Context) error {
		root := c.Path("base")
		if err := extractDebian(ctx, root, "libc6,libgcc-s1,netbase,iptables,nftables,ipset,conntrack,kmod,busybox,haproxy"); err != nil {
			return err
		}
		links := map[string]string{}
		for tool := range strings.FieldsSeq("iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore") {
			links["usr/sbin/"+tool] = "xtables-nft-multi"
		}
		for tool := range strings.FieldsSeq("sh sleep cat ls mkdir hostname wget nslookup httpd") {
			links["bin/"+tool] = "busybox"
		}
		for link, target := range links {
			if err := symlink(target, filepath.Join(root, link)); err != nil {
				return err
			}
		}
		return run(ctx, c.dir,
			[]string{"tar", "-C", root, "-czf", "base.new", "."},
			[]string{"mv", "base.new", "base.tar.gz"},
			[]string{"rm", "-r", root})
	})
}

// An image is the base layer, a configuration, and a layer for each of its binaries and trees.
type image struct {
	reference string
	config    v1.Config
	binaries  []string // files for /usr/local/bin
	trees     []string // directories whose content goes into /
	scratch   bool     // leaves the base layer out
}

func (c *Cache) commonImages(ctx context.Context) error {
	return c.once(ctx, "images", func(ctx context.Context) error {
		shell := v1.Config{Cmd: []string{"sh"}}
		return c.pushImages(ctx, []image{
			{reference: Busybox, config: shell},
			{reference: Greeter, config: shell},
			{reference: HAProxy, config: v1.Config{
				Entrypoint: []string{"haproxy"},
				Cmd:        []string{"-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"},
			}},
		})
	}, c.baseLayer, c.debs)
}

// KubernetesImages returns the images that a version's own kubeadm asks for.
func (c *Cache) KubernetesImages(ctx context.Context, version string) ([]string, error) {
	dir, err := c.KubernetesDir(ctx, version)
	if err != nil {
		return nil, err
	}
	list, err := output(ctx, dir, filepath.Join(dir, "kubeadm"), "config", "images", "list", "--kubernetes-version", "v"+version)
	return strings.Fields(list), err
}

// kubernetesImages publishes a version's images. etcd, CoreDNS and pause are the same
// binaries for every version, under the tags that its kubeadm expects.
func (c *Cache) kubernetesImages(ctx context.Context, version, dir string) error {
	name := "images-" + version
	withEtcdutl := version == Kubernetes || version == TwoMinorsBack // Only these versions' etcd is restored from its image.
	if version == TwoMinorsBack {
		name += "-etcdutl"
	}
	return c.once(ctx, name, func(ctx context.Context) error {
		references, err := c.KubernetesImages(ctx, version)
		if err != nil {
			return err
		}
		var images []image
		for _, reference := range references {
			binary, _, _ := strings.Cut(path.Base(reference), ":")
			file := filepath.Join(dir, binary)
			if !strings.HasPrefix(binary, "kube-") {
				if file, err = c.Binary(ctx, binary); err != nil {
					return err
				}
			}
			files := []string{file}
			if binary == "etcd" && withEtcdutl {
				files = append(files, filepath.Join(filepath.Dir(file), "etcdutl"))
			}
			images = append(images, image{reference: reference, config: v1.Config{Entrypoint: []string{"/usr/local/bin/" + binary}}, binaries: files})
		}
		return c.pushImages(ctx, images)
	}, c.commonImages)
}

func (c *Cache) pushImages(ctx context.Context, specs []image) error {
	stage, err := os.MkdirTemp(c.dir, "layers-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)

	images := map[string]v1.Image{}
	for _, spec := range specs {
		if images[spec.reference], err = c.assemble(ctx, spec, stage); err != nil {
			return fmt.Errorf("%s: %w", spec.reference, err)
		}
	}
	return c.push(ctx, images)
}

// push stores images under their paths, without their registries' names.
func (c *Cache) push(ctx context.Context, images map[string]v1.Image) error {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := probe.Addr().String()
	probe.Close()
	stop, err := c.startRegistry(ctx, address, func(do func() error) error { return do() })
	if err != nil {
		return err
	}
	defer stop()

	for reference, built := range images {
		_, repository, _ := strings.Cut(reference, "/")
		target, err := name.NewTag(address + "/" + repository)
		if err != nil {
			return err
		}
		if err := remote.Write(target, built, remote.WithContext(ctx)); err != nil {
			return fmt.Errorf("%s: %w", reference, err)
		}
	}
	return nil
}

func (c *Cache) assemble(ctx context.Context, spec image, stage string) (v1.Image, error) {
	var files []string
	if !spec.scratch {
		files = append(files, c.Path("base.tar.gz"))
	}
	for i, tree := range spec.trees {
		file := filepath.Join(stage, fmt.Sprintf("%s-%d.tar.gz", path.Base(spec.reference), i))
		if err := run(ctx, tree, []string{"tar", "-c", "--use-compress-program=gzip -1n", "-f", file, "."}); err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	for _, source := range spec.binaries {
		dir, binary := filepath.Split(source)
		file := filepath.Join(stage, binary+".tar.gz")
		// With a fixed time, a binary gives the same layer under every tag.
		err := run(ctx, dir, []string{
			"tar", "-ch", "--hard-dereference", "--mtime=@0", "--mode=755", "--use-compress-program=gzip -1n",
			"--transform=s,^,usr/local/bin/,", "-f", file, binary,
		})
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	spec.config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	built, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", Config: spec.config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		layer, err := tarball.LayerFromFile(file)
		if err != nil {
			return nil, err
		}
		if built, err = mutate.AppendLayers(built, layer); err != nil {
			return nil, err
		}
	}
	return built, nil
}
