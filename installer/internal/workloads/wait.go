package workloads

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/internal/needs/kubeyaml"
)

// The kinds that can be waited for.
const (
	deployment = "Deployment"
	daemonSet  = "DaemonSet"
	definition = "CustomResourceDefinition"
)

const systemNamespace = "kube-system"

// Object names a Deployment, a DaemonSet or a CustomResourceDefinition.
type Object struct{ Kind, Namespace, Name string }

func awaited(objects kubeyaml.Objects) []Object {
	var all []Object
	for _, o := range objects {
		switch o.Kind() {
		case deployment, daemonSet:
			all = append(all, Object{o.Kind(), o.Namespace(), o.Name()})
		case definition:
			all = append(all, Object{Kind: definition, Name: o.Name()})
		}
	}
	return all
}

// String names the object as kubectl does.
func (o Object) String() string { return strings.ToLower(o.Kind) + "/" + o.Name }

// Path returns where the API server serves the object.
func (o Object) Path() string {
	if o.Kind == definition {
		return "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + o.Name
	}
	return fmt.Sprintf("/apis/apps/v1/namespaces/%s/%ss/%s", o.Namespace, strings.ToLower(o.Kind), o.Name)
}

type condition struct{ Type, Status string }

// Ready judges the object's JSON. It returns nil if the object is ready, and otherwise says how far it is.
func (o Object) Ready(data []byte) error {
	var live struct {
		Metadata struct{ Generation int }
		Spec     struct{ Replicas int }
		Status   struct {
			ObservedGeneration                                              int
			Replicas, UpdatedReplicas, AvailableReplicas                    int
			DesiredNumberScheduled, UpdatedNumberScheduled, NumberAvailable int
			Conditions                                                      []condition
		}
	}
	if err := json.Unmarshal(data, &live); err != nil {
		return fmt.Errorf("%s: %w", o, err)
	}
	s := live.Status
	// Until the old pods are gone, the available ones may be those.
	old := max(s.Replicas-s.UpdatedReplicas, 0)
	want, have := live.Spec.Replicas, min(s.UpdatedReplicas, max(s.AvailableReplicas-old, 0))
	switch o.Kind {
	case definition:
		if !slices.Contains(s.Conditions, condition{"Established", "True"}) {
			return fmt.Errorf("%s is not established", o)
		}
		return nil
	case daemonSet:
		want, have = s.DesiredNumberScheduled, min(s.UpdatedNumberScheduled, s.NumberAvailable)
	}
	if s.ObservedGeneration < live.Metadata.Generation {
		return fmt.Errorf("%s has not been seen by its controller", o)
	}
	if have < want {
		return fmt.Errorf("%s has %d of %d pods ready", o, have, want)
	}
	return nil
}
