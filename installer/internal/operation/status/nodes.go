package status

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/manifest"
)

// Node is a node of the Cluster file, or of the cluster.
type Node struct {
	Name string `json:"name"`
	Health
	Ready   bool   `json:"ready"`
	Version string `json:"version,omitempty"`
	Runtime string `json:"runtime,omitempty"`
}

// observeNodes reports whether it has seen the whole list of nodes.
func observeNodes(ctx context.Context, c *cluster.Cluster) (_ []Node, whole bool) {
	own := here(c)
	if own != nil && !own.IsControlPlane() {
		return observeNodesAsWorker(ctx, c, own)
	}
	var names []string
	for _, h := range c.Spec.Hosts {
		if h.IsNode() {
			names = append(names, h.NodeName())
		}
	}
	listed := len(names)
	known, err := knownNodes(ctx, c)
	for _, node := range known {
		if !slices.Contains(names, node.Metadata.Name) {
			names = append(names, node.Metadata.Name)
		}
	}
	return observeEach(ctx, names, func(ctx context.Context, name string) Node {
		i := slices.IndexFunc(known, func(n kube.Node) bool { return n.Metadata.Name == name })
		switch {
		case err != nil:
			return Node{Name: name, Health: healthOf(err)}
		case i < 0:
			return Node{Name: name, Health: Health{Error, "it has not joined the cluster"}}
		}
		row := judgeNode(known[i], c.State.Decisions.Network != catalog.NetworkNone)
		switch h := c.Host(name); {
		case h != nil && row.Result != Error:
			row.examine(ctx, c, h)
		case own != nil: // The report says what was not checked on the others.
		case !slices.Contains(names[:listed], name):
			row.worsen(Warning, "it is not in the Cluster file")
		case row.Result != Error:
			row.worsen(Warning, "its host cannot be reached, so its pods and DNS were not checked")
		}
		return row
	}), err == nil
}

func knownNodes(ctx context.Context, c *cluster.Cluster) ([]kube.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, questionLimit)
	defer cancel()
	if c.InitNode == nil {
		return nil, errors.New("no control plane can be reached")
	}
	if !c.Up() {
		if err := c.API().Ready(ctx); err != nil {
			return nil, fmt.Errorf("no API server works; on %s: %w", c.InitNode.Name, err)
		}
	}
	return c.API().Nodes(ctx)
}

func judgeNode(node kube.Node, networked bool) Node {
	info := node.Status.NodeInfo
	row := Node{Name: node.Metadata.Name, Health: Health{Result: OK}, Version: info.KubeletVersion, Runtime: info.ContainerRuntimeVersion}
	var ready kube.Condition
	if ready, row.Ready = node.Status.Conditions.Ready(); !row.Ready {
		result := Error
		if !networked && ready.Status == "False" { // The user is to bring a network plugin.
			result = Warning
		}
		row.worsen(result, "it is not Ready: "+ready.Message)
	}
	for _, c := range node.Status.Conditions {
		if c.Status == "True" && slices.Contains([]string{"DiskPressure", "MemoryPressure", "PIDPressure", "NetworkUnavailable"}, c.Type) {
			row.worsen(Error, c.Type+": "+c.Message)
		}
	}
	if node.Spec.Unschedulable {
		row.worsen(Warning, "it is cordoned")
	}
	return row
}

// examine makes the check that ends an install, and asks a control plane's own API server.
func (n *Node) examine(ctx context.Context, c *cluster.Cluster, h *cluster.Host) {
	if h.Spec.HasRole(manifest.RoleControlPlane) {
		if err := h.API().Ready(ctx); err != nil {
			n.worsen(Error, "its API server does not work: "+err.Error())
			return
		}
	}
	if err := kubernetes.CheckNode(ctx, c, h); err != nil {
		n.worsen(Error, err.Error())
	}
}
