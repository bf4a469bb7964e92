package kube

import (
	"context"
	"errors"
	"net/netip"
	"net/url"
	"path"
	"time"

	"kkbundle.dev/kkbundle/internal/kubeversion"
)

// Metadata is the part of every object's metadata that kkbundle reads.
type Metadata struct {
	Name              string            `json:"name,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	UID               string            `json:"uid,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	DeletionTimestamp *time.Time        `json:"deletionTimestamp,omitempty"`
	OwnerReferences   []Owner           `json:"ownerReferences,omitempty"`
}

// Owner is an object that another belongs to.
type Owner struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
	Controller bool   `json:"controller"`
}

// Condition is one of an object's status conditions.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Conditions is an object's list of them.
type Conditions []Condition

// Ready returns the Ready condition and whether it is true.
func (cs Conditions) Ready() (Condition, bool) {
	for _, c := range cs {
		if c.Type == "Ready" {
			return c, c.Status == "True"
		}
	}
	return Condition{Message: "it has not reported yet"}, false
}

// Taint is a taint of a node.
type Taint struct {
	Key       string     `json:"key"`
	Value     string     `json:"value,omitempty"`
	Effect    string     `json:"effect"`
	TimeAdded *time.Time `json:"timeAdded,omitempty"`
}

// Node is a Kubernetes node.
type Node struct {
	Metadata Metadata
	Spec     struct {
		PodCIDRs      []netip.Prefix
		Taints        []Taint
		Unschedulable bool
	}
	Status struct {
		Conditions Conditions
		Addresses  []struct{ Type, Address string }
		NodeInfo   struct{ Architecture, KubeletVersion, ContainerRuntimeVersion string }
	}
}

// IsControlPlane reports whether kubeadm has labelled the node as one.
func (n Node) IsControlPlane() bool {
	_, labelled := n.Metadata.Labels[kubeversion.TaintControlPlane]
	_, labelledOfOld := n.Metadata.Labels[kubeversion.TaintMaster]
	return labelled || labelledOfOld
}

// InternalIP returns the node's address of one family.
func (n Node) InternalIP(v6 bool) (netip.Addr, bool) {
	for _, a := range n.Status.Addresses {
		if ip, err := netip.ParseAddr(a.Address); err == nil && a.Type == "InternalIP" && ip.Is6() == v6 {
			return ip, true
		}
	}
	return netip.Addr{}, false
}

// ConfigMap is a Kubernetes ConfigMap.
type ConfigMap struct {
	Metadata Metadata          `json:"metadata,omitzero"`
	Data     map[string]string `json:"data,omitempty"`
}

// Object is part of an object, for a patch. A nil value removes its key.
type Object = map[string]any

// List is a list of objects.
type List[T any] struct{ Items []T }

// NodePath is the API path of a node.
func NodePath(name string) string { return "/api/v1/nodes/" + name }

// PodsPath is the API path of the pods on a node, in all namespaces.
func PodsPath(node string) string {
	return "/api/v1/pods?fieldSelector=" + url.QueryEscape("spec.nodeName="+node)
}

// SystemPath is the API path of a core object, or with an empty name of their collection, in kube-system.
func SystemPath(resource, name string) string { return CorePath("kube-system", resource, name) }

// Node returns a node, or nil if there is none of that name.
func (c Client) Node(ctx context.Context, name string) (*Node, error) {
	var node Node
	if found, err := c.Find(ctx, NodePath(name), &node); !found {
		return nil, err
	}
	return &node, nil
}

// Nodes returns all nodes.
func (c Client) Nodes(ctx context.Context) ([]Node, error) {
	return Items[Node](ctx, c, "/api/v1/nodes")
}

// Version returns the API server's own.
func (c Client) Version(ctx context.Context) (string, error) {
	var server struct{ GitVersion string }
	err := c.Get(ctx, "/version", &server)
	return server.GitVersion, err
}

// CorePath is the API path of a core object or, with an empty name, of their collection.
func CorePath(namespace, resource, name string) string {
	return path.Join("/api/v1/namespaces", namespace, resource, name)
}

// PatchOrCreate patches the object at an API path, or creates it from the patch if there is none.
func (c Client) PatchOrCreate(ctx context.Context, objectPath string, object any) error {
	err := c.Patch(ctx, objectPath, object)
	if errors.Is(err, ErrNotFound) {
		return c.Create(ctx, path.Dir(objectPath), object)
	}
	return err
}

// Secret is a Kubernetes Secret. In a patch, a nil value removes its key.
type Secret struct {
	Metadata Metadata          `json:"metadata,omitzero"`
	Type     string            `json:"type,omitempty"`
	Data     map[string][]byte `json:"data"`
}

// EnsureNamespace creates a namespace that is known to be absent. One who may use only some namespaces cannot create any.
func (c Client) EnsureNamespace(ctx context.Context, name string) error {
	if exists, err := c.Exists(ctx, CorePath(name, "", "")); exists || errors.Is(err, ErrForbidden) {
		return nil
	} else if err != nil {
		return err
	}
	return c.Create(ctx, "/api/v1/namespaces", Object{"metadata": Metadata{Name: name, Labels: map[string]string{"name": name}}})
}
