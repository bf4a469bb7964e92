package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

func withHosts(ctx context.Context, binary string, out io.Writer) (err error) {
	heading(out, "Prepare a stand-in for the Internet (the first time, this compiles etcd and CoreDNS, and without micromamba Kubernetes too)")
	var manifest upstream.Manifest
	if err := lab.Prepare(ctx, manifest, out); err != nil {
		return err
	}

	heading(out, "Boot three Debian hosts on a network with no way out")
	l, err := lab.Up(ctx, 3, lab.Options{Log: out, Binary: binary})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Down()) }()
	cluster := lab.ClusterFile(l.Hosts...)
	if err := errors.Join(l.WriteManifest("manifest.yaml", manifest), os.WriteFile(lab.Path("cluster.yaml"), []byte(cluster), 0o600)); err != nil {
		return err
	}
	fmt.Fprintf(out, "# manifest.yaml\n%s\n# cluster.yaml\n%s", manifest.YAML(), cluster)

	heading(out, "On the connected side: build the bundle")
	if l.Build("-m", "manifest.yaml", "-f", "cluster.yaml").Code != 0 {
		return errors.New("the build failed")
	}
	heading(out, "Inside the gap: verify it, and install")
	for _, args := range [][]string{{"verify", "-f", "cluster.yaml"}, {"install", "-f", "cluster.yaml", "-y"}} {
		if l.Kkbundle(args...).Code != 0 {
			return fmt.Errorf("%s failed", args[0])
		}
	}
	return useCluster(l, out)
}

func useCluster(l *lab.Lab, out io.Writer) error {
	heading(out, "Use the cluster")
	cluster, err := l.Cluster(upstream.Kubernetes, "kubeconfig-lab")
	if err != nil {
		return err
	}
	url, answer, err := cluster.Greet("node2", "node3")
	if err != nil {
		return err
	}
	for _, kind := range []string{"nodes", "pods"} {
		result := cluster.Kubectl("get", kind, "-o", "wide")
		if err := result.Err(); err != nil {
			return err
		}
		fmt.Fprintf(out, "operator$ kubectl get %s -o wide\n%s", kind, result.Stdout)
	}
	fmt.Fprintf(out, "pod on node2$ wget -qO- %s\n%s\n", url, answer)
	heading(out, "Done: a pod on node2 reached a Service on node3 by its DNS name. The hosts are now removed")
	return nil
}
