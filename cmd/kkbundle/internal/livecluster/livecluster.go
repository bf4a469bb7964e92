// Package livecluster reads, from a running cluster's API server, what a
// Manifest or a Cluster file would say about it. It only ever sends GET.
package livecluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/internal/fault"
)

// Options says which cluster to read.
type Options struct {
	// Kubeconfig is a file; when empty, kubectl's default files are used.
	Kubeconfig string
	Context    string
	// Stderr takes a credential plugin's messages.
	Stderr io.Writer
}

// Cluster is what was read.
type Cluster struct {
	Nodes []Node
	Pods  []Pod
	// Kubeadm is empty if kubeadm did not make the cluster.
	Kubeadm   Kubeadm
	ProxyMode string
}

// Node is part of the API's Node.
type Node struct {
	Metadata struct {
		Name   string
		Labels map[string]string
	}
	Spec struct {
		Taints []struct{ Key string }
	}
	Status struct {
		Addresses []struct{ Type, Address string }
		NodeInfo  struct{ Architecture, OperatingSystem, OSImage, KubeletVersion, ContainerRuntimeVersion string }
		Images    []struct{ Names []string }
	}
}

// Pod is part of the API's Pod.
type Pod struct {
	Metadata struct{ Name, Namespace string }
	Spec     struct{ InitContainers, Containers []Container }
}

// Container is part of the API's Container. Only kube-vip's environment is of interest.
type Container struct {
	Image string
	Env   []struct{ Name, Value string }
}

// Kubeadm is part of kubeadm's ClusterConfiguration.
type Kubeadm struct {
	KubernetesVersion    string `yaml:"kubernetesVersion"`
	ClusterName          string `yaml:"clusterName"`
	ControlPlaneEndpoint string `yaml:"controlPlaneEndpoint"`
	Networking           struct {
		DNSDomain     string `yaml:"dnsDomain"`
		PodSubnet     string `yaml:"podSubnet"`
		ServiceSubnet string `yaml:"serviceSubnet"`
	} `yaml:"networking"`
	Etcd struct {
		External struct {
			Endpoints []string `yaml:"endpoints"`
			CAFile    string   `yaml:"caFile"`
			CertFile  string   `yaml:"certFile"`
			KeyFile   string   `yaml:"keyFile"`
		} `yaml:"external"`
	} `yaml:"etcd"`
}

// Read asks the API server for the cluster's nodes, pods and settings.
func Read(ctx context.Context, o Options) (*Cluster, error) {
	paths := []string{o.Kubeconfig}
	if o.Kubeconfig == "" {
		if paths = DefaultKubeconfigs(); len(paths) == 0 {
			return nil, fault.Invalid.Errorf("there is no kubeconfig in $KUBECONFIG or ~/.kube/config; name one with --kubeconfig")
		}
	}
	config, err := readKubeconfigs(paths)
	if err != nil {
		return nil, fault.Invalid.Wrap(err)
	}
	c, err := config.connect(ctx, o.Context, o.Stderr)
	if err != nil {
		return nil, fault.Invalid.Errorf("the kubeconfig %s: %w", strings.Join(paths, ", "), err)
	}
	defer c.http.CloseIdleConnections()

	var found Cluster
	if err := list(ctx, c, "/api/v1/nodes", func(n Node) { found.Nodes = append(found.Nodes, n) }); err != nil {
		return nil, err
	}
	if len(found.Nodes) == 0 {
		return nil, fmt.Errorf("the cluster at %s has no nodes to describe", c.base.Host)
	}
	if err := list(ctx, c, "/api/v1/pods", func(p Pod) { found.Pods = append(found.Pods, trimmed(p)) }); err != nil {
		return nil, err
	}
	var proxy struct {
		Mode string `yaml:"mode"`
	}
	err = errors.Join(c.setting(ctx, "kubeadm-config", "ClusterConfiguration", &found.Kubeadm), c.setting(ctx, "kube-proxy", "config.conf", &proxy))
	found.ProxyMode = proxy.Mode
	return &found, err
}

// trimmed drops the environments that nothing reads, which are large and may hold secrets.
func trimmed(p Pod) Pod {
	for _, containers := range [][]Container{p.Spec.InitContainers, p.Spec.Containers} {
		for i := range containers {
			if !strings.HasPrefix(p.Metadata.Name, "kube-vip") {
				containers[i].Env = nil
			}
		}
	}
	return p
}

// setting reads YAML from a ConfigMap of kube-system. Only "not found" means that there is none.
func (c *client) setting(ctx context.Context, name, key string, out any) error {
	var configMap struct{ Data map[string]string }
	err := c.get(ctx, "/api/v1/namespaces/kube-system/configmaps/"+name, nil, &configMap)
	if errors.Is(err, errNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := yaml.Unmarshal([]byte(configMap.Data[key]), out); err != nil {
		return fmt.Errorf("reading the ConfigMap kube-system/%s: %w", name, err)
	}
	return nil
}
