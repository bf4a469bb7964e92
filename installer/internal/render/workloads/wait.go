package workloads

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

// The kinds that can be waited for.
const (
	deployment    = "Deployment"
	daemonSet     = "DaemonSet"
	statefulSet   = "StatefulSet"
	job           = "Job"
	pod           = "Pod"
	definition    = "CustomResourceDefinition"
	configuration = "ClusterConfiguration"
)

var apiOf = map[string]string{
	deployment: "/apis/apps/v1", daemonSet: "/apis/apps/v1", statefulSet: "/apis/apps/v1", job: "/apis/batch/v1", pod: "/api/v1",
	definition: "/apis/apiextensions.k8s.io/v1", configuration: "/apis/installer.kubesphere.io/v1alpha1",
}

const systemNamespace = "kube-system"

// ErrFailed is matched by the error for a Job or a Pod that will never be ready.
var ErrFailed = errors.New("has failed")

// Object names something that can be waited for. With no name, it is all of its kind in the namespace.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// Awaited returns those of the objects that can be waited for. One that names no namespace is in the given one.
func Awaited(objects kubeyaml.Objects, namespace string) []Object {
	var all []Object
	for _, o := range objects {
		// Other projects have kinds of these names too.
		isKnown := strings.HasSuffix(apiOf[o.Kind()], "/"+o.Get("apiVersion").Text())
		switch {
		case o.Kind() == "List":
			all = append(all, Awaited(o.Get("items").Items(), namespace)...)
		case o.Kind() == definition:
			all = append(all, Object{Kind: definition, Name: o.Name()})
		case isKnown && o.Name() != "" && o.Kind() != configuration:
			all = append(all, Object{o.Kind(), cmp.Or(o.Namespace(), namespace), o.Name()})
		}
	}
	return all
}

// String names the object as kubectl does.
func (o Object) String() string { return strings.ToLower(o.Kind) + "/" + o.Name }

// APIVersion is the one in which it is read.
func (o Object) APIVersion() string {
	return strings.TrimPrefix(strings.TrimPrefix(apiOf[o.Kind], "/apis/"), "/api/")
}

// Path returns where the API server serves the object.
func (o Object) Path() string {
	path := apiOf[o.Kind]
	if o.Namespace != "" {
		path += "/namespaces/" + o.Namespace
	}
	return strings.TrimSuffix(path+"/"+strings.ToLower(o.Kind)+"s/"+o.Name, "/")
}

// MayEnd reports whether the object may be gone because its work is done.
func (o Object) MayEnd() bool { return o.Kind == job || o.Kind == pod }

type condition struct{ Type, Status string }

type updateStrategy struct {
	Type          string
	RollingUpdate struct{ Partition int }
}

// rollsAll reports whether the controller replaces every old pod by itself.
func (s updateStrategy) rollsAll() bool {
	return s.Type != "OnDelete" && s.RollingUpdate.Partition == 0
}

// liveObject has the fields of all those kinds that say how far one is.
type liveObject struct {
	Metadata struct {
		Generation int
		Labels     map[string]string
	}
	Spec struct {
		Replicas       int
		Suspend        bool
		UpdateStrategy updateStrategy
	}
	Status struct {
		ObservedGeneration                                              int
		Replicas, UpdatedReplicas, AvailableReplicas, ReadyReplicas     int
		DesiredNumberScheduled, UpdatedNumberScheduled, NumberAvailable int
		Conditions                                                      []condition
		Phase, UpdateRevision                                           string
		Core, Monitoring                                                struct{ Status, Version string }
	}
}

func (l liveObject) is(kind string) bool {
	return slices.Contains(l.Status.Conditions, condition{kind, "True"})
}

// Ready judges the object's JSON. It returns nil if the object is ready, and otherwise says how far it is.
func (o Object) Ready(data []byte) error {
	var live liveObject
	if err := json.Unmarshal(data, &live); err != nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	unless := func(ready bool, problem string) error {
		if ready {
			return nil
		}
		return fmt.Errorf("%s %s", o, problem)
	}
	hasFailed := live.is("Failed") || live.Status.Phase == "Failed"
	switch {
	case o.MayEnd() && hasFailed:
		return fmt.Errorf("%s %w", o, ErrFailed)
	case o.Kind == definition:
		return unless(live.is("Established"), "is not established")
	case o.Kind == job:
		return unless(live.is("Complete") || live.Spec.Suspend, "is not complete")
	case o.Kind == pod:
		return unless(live.is("Ready") || live.Status.Phase == "Succeeded", "is not ready")
	case o.Kind == configuration:
		return unless(kubeSphereIsInstalled(live), "is not carried out yet: see the log of deployment/ks-installer")
	case live.Status.ObservedGeneration < live.Metadata.Generation:
		return fmt.Errorf("%s has not been seen by its controller", o)
	}
	have, want := live.pods(o.Kind)
	return unless(have >= want, fmt.Sprintf("has %d of %d pods ready", have, want))
}

// pods counts those of a Deployment, a DaemonSet or a StatefulSet that are ready and up to date.
func (l liveObject) pods(kind string) (have, want int) {
	s := l.Status
	ready := s.ReadyReplicas
	updated := s.UpdatedReplicas
	want = l.Spec.Replicas
	switch kind {
	case deployment: // Until the old pods are gone, the available ones may be those.
		old := max(s.Replicas-s.UpdatedReplicas, 0)
		ready = max(s.AvailableReplicas-old, 0)
	case daemonSet:
		ready = s.NumberAvailable
		updated = s.UpdatedNumberScheduled
		want = s.DesiredNumberScheduled
	}
	if l.Spec.UpdateStrategy.rollsAll() {
		return min(ready, updated), want
	}
	return ready, want
}

// RollsTo returns the revision that a StatefulSet is giving all of its pods, or "".
func (o Object) RollsTo(data []byte) string {
	var live liveObject
	if json.Unmarshal(data, &live) != nil || o.Kind != statefulSet {
		return ""
	}
	if !live.Spec.UpdateStrategy.rollsAll() || live.Status.ObservedGeneration < live.Metadata.Generation {
		return ""
	}
	return live.Status.UpdateRevision
}
