package clustertest

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/kube"
)

// Pod is a pod as the API shows it. With a name alone, it is a Deployment's, in kube-system, and ready.
type Pod struct {
	Name, Namespace, Node, Image string
	// App is its label k8s-app, and the name of its container.
	App string
	// Owner is the kind of its controller, or "none".
	Owner string
	// Phase and Reason are from its status. One that is not Running is not ready.
	Phase, Reason string
	// Waiting is why its container does not run.
	Waiting  string
	Deleting bool
	// Hash is that of the manifest, in the mirror of a static pod.
	Hash string
	// IP is its address, if it has one of its own.
	IP string
}

type object = map[string]any

// MarshalJSON returns the API's object.
func (p *Pod) MarshalJSON() ([]byte, error) {
	phase := cmp.Or(p.Phase, "Running")
	ready := phase == "Running" && p.Waiting == ""
	metadata := object{
		"name": p.Name, "uid": p.Name, "namespace": p.namespace(),
		"labels": object{"k8s-app": p.App}, "annotations": object{"kubernetes.io/config.hash": p.Hash},
	}
	if p.Deleting {
		metadata["deletionTimestamp"] = time.Now()
	}
	if p.Owner != "none" {
		metadata["ownerReferences"] = []object{{"kind": cmp.Or(p.Owner, "ReplicaSet"), "uid": p.Name, "controller": true}}
	}
	container := object{"name": p.App, "ready": ready}
	if p.Waiting != "" {
		container["state"] = object{"waiting": object{"reason": p.Waiting}}
	}
	status := object{"phase": phase, "reason": p.Reason, "conditions": Ready(ready), "containerStatuses": []object{container}}
	if p.IP != "" {
		status["podIPs"] = []object{{"ip": p.IP}}
	}
	return json.Marshal(object{
		"metadata": metadata,
		"spec":     object{"nodeName": p.Node, "containers": []object{{"image": p.Image}}},
		"status":   status,
	})
}

func (p *Pod) namespace() string { return cmp.Or(p.Namespace, "kube-system") }
func (p *Pod) path() string      { return "/api/v1/namespaces/" + p.namespace() + "/pods/" + p.Name }

// Ready returns the conditions of a node or a pod.
func Ready(is bool) kube.Conditions {
	if is {
		return kube.Conditions{{Type: "Ready", Status: "True"}}
	}
	return kube.Conditions{{Type: "Ready", Status: "False"}}
}

// Pod returns the pod with a name.
func (c *Cluster) Pod(name string) *Pod {
	return c.Pods[slices.IndexFunc(c.Pods, func(p *Pod) bool { return p.Name == name })]
}

// DeletePods deletes those whose names start with prefix.
func (c *Cluster) DeletePods(prefix string) {
	c.Pods = slices.DeleteFunc(c.Pods, func(p *Pod) bool { return strings.HasPrefix(p.Name, prefix) })
}

// Member is a member of etcd.
type Member struct {
	Name    string
	Address netip.Addr
	Down    bool
	// DownUntil is when it has started, or elected a leader.
	DownUntil time.Time
}

func (m *Member) url(port uint16) string {
	return "https://" + netip.AddrPortFrom(m.Address, port).String()
}

type probe struct{ Access struct{ Endpoint string } }

func (m *Machine) probe(req probe, _ []byte) (any, error) {
	var report etcd.Report
	err := errors.New("it does not answer")
	for _, member := range m.cluster.Members {
		report.Peers = append(report.Peers, etcd.Peer{Name: member.Name, PeerURLs: []string{member.url(2380)}, ClientURLs: []string{member.url(2379)}})
		if member.url(2379) == req.Access.Endpoint && !member.Down && !time.Now().Before(member.DownUntil) {
			err = nil
		}
	}
	return report, err
}

func (c *Cluster) answerCluster() {
	Answer(c, "etcd.probe", (*Machine).probe)
	Answer(c, "kube.request", (*Machine).request)
	Answer(c, "health.lookup", func(m *Machine, _ struct{}, _ []byte) (any, error) {
		if m.NoDNS {
			return nil, errors.New("i/o timeout")
		}
		return nil, nil
	})
}

type request struct {
	Method, Path string
	Body         []byte
}

type response struct {
	Code int
	Body []byte
}

// Refusal is an object that the API answers for with this HTTP status.
type Refusal int

func (m *Machine) request(req request, _ []byte) (any, error) {
	if m.APIVersion == "" {
		return response{Code: http.StatusServiceUnavailable}, nil
	}
	if req.Method != http.MethodGet {
		m.cluster.modify(req)
		return response{Code: http.StatusOK}, m.change(req.Method, req.Path, string(req.Body))
	}
	found := m.get(req.Path)
	if code, refused := found.(Refusal); refused {
		return response{Code: int(code)}, nil
	}
	body, err := json.Marshal(found)
	return response{http.StatusOK, body}, err
}

// modify carries out the deletion or eviction of a pod, and the patch of a node.
func (c *Cluster) modify(req request) {
	c.Pods = slices.DeleteFunc(c.Pods, func(p *Pod) bool { return p.path() == strings.TrimSuffix(req.Path, "/eviction") })
	if node := c.NodeObjects[strings.TrimPrefix(req.Path, kube.NodePath(""))]; node != nil {
		_ = json.Unmarshal(req.Body, node) // Package kube has encoded it.
		node.Spec.Taints = nil
		if node.Spec.Unschedulable {
			node.Spec.Taints = []kube.Taint{{Key: "node.kubernetes.io/unschedulable"}}
		}
	}
}

func (m *Machine) get(address string) any {
	c := m.cluster
	path, query, _ := strings.Cut(address, "?")
	if found, has := c.Objects[path]; has {
		return found
	}
	if node := c.NodeObjects[strings.TrimPrefix(path, kube.NodePath(""))]; node != nil {
		return node
	}
	if i := slices.IndexFunc(c.Pods, func(p *Pod) bool { return p.path() == path }); i >= 0 {
		return c.Pods[i]
	}
	if name, is := strings.CutPrefix(path, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"); is {
		if c.On(name).Silent {
			return object{}
		}
		return object{"spec": object{"renewTime": time.Now()}}
	}
	if name, is := strings.CutSuffix(strings.TrimPrefix(path, kube.NodePath("")), "/proxy/pods"); is {
		return c.pods("/api/v1/pods", "fieldSelector=spec.nodeName="+name)
	}
	switch {
	case path == "/readyz", path == "/api/v1/namespaces/kube-system":
		return object{}
	case path == "/version":
		return object{"gitVersion": m.APIVersion}
	case path == "/api/v1/nodes":
		var list kube.List[*kube.Node]
		for _, name := range slices.Sorted(maps.Keys(c.NodeObjects)) {
			list.Items = append(list.Items, c.NodeObjects[name])
		}
		return list
	case strings.HasSuffix(path, "/pods"):
		return c.pods(path, query)
	}
	return Refusal(http.StatusNotFound)
}

func (c *Cluster) pods(path, query string) (list kube.List[*Pod]) {
	query, _ = url.QueryUnescape(query)
	for _, p := range c.Pods {
		inScope := path == "/api/v1/pods" || strings.HasPrefix(p.path(), path)
		if inScope && slices.Contains([]string{"", "fieldSelector=spec.nodeName=" + p.Node, "labelSelector=k8s-app=" + p.App}, query) {
			list.Items = append(list.Items, p)
		}
	}
	return list
}
