package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// DNSSelector is the query for the pods and the Service of cluster DNS.
const DNSSelector = "labelSelector=k8s-app%3Dkube-dns"

// Pod is a Kubernetes pod.
type Pod struct {
	Metadata Metadata
	Spec     struct {
		NodeName    string
		HostNetwork bool
		Containers  []struct{ Image string }
		Volumes     []struct{ PersistentVolumeClaim struct{ ClaimName string } }
	}
	Status struct {
		Phase, Reason         string
		Conditions            Conditions
		PodIPs                []struct{ IP netip.Addr }
		InitContainerStatuses []ContainerStatus
		ContainerStatuses     []ContainerStatus
	}
}

// ContainerStatus is the state of one of a pod's containers.
type ContainerStatus struct {
	Name         string
	Ready        bool
	RestartCount int
	State        struct {
		Waiting    *struct{ Reason, Message string }
		Running    *struct{ StartedAt time.Time }
		Terminated *Termination
	}
	LastState struct{ Terminated *Termination }
}

// Termination is how a container ended.
type Termination struct {
	Reason   string
	ExitCode int
}

func (t *Termination) String() string {
	return fmt.Sprintf("%s, exit code %d", t.Reason, t.ExitCode)
}

// Addresses returns those that the pod has so far.
func (p Pod) Addresses() (all []netip.Addr) {
	for _, one := range p.Status.PodIPs {
		all = append(all, one.IP)
	}
	return all
}

// IsOver reports whether the pod is leaving or has ended. One that an eviction or a node's shutdown has ended
// stays listed beside its replacement, as Failed or Succeeded: https://github.com/kubernetes/kubernetes/issues/122122
func (p Pod) IsOver() bool {
	return p.Metadata.DeletionTimestamp != nil || p.HasEnded()
}

// HasEnded reports whether none of the pod's containers will run again.
func (p Pod) HasEnded() bool { return p.Status.Phase == "Failed" || p.Status.Phase == "Succeeded" }

// IsReady reports whether the pod's Ready condition is true.
func (p Pod) IsReady() bool {
	_, ready := p.Status.Conditions.Ready()
	return ready
}

func (p Pod) String() string { return p.Metadata.Namespace + "/" + p.Metadata.Name }

// Path is the pod's API path.
func (p Pod) Path() string {
	return "/api/v1/namespaces/" + p.Metadata.Namespace + "/pods/" + p.Metadata.Name
}

func (p Pod) serves() bool { return p.IsReady() && p.Metadata.DeletionTimestamp == nil }

// BelongsTo reports whether the pod is a workload's own. A hook's or a CronJob's may have the same labels.
func (p Pod) BelongsTo(kind, name string) bool {
	if kind == "Deployment" {
		kind = "ReplicaSet"
		name += "-" + p.Metadata.Labels["pod-template-hash"]
	}
	return p.controller().Kind == kind && p.controller().Name == name
}

// HasClaim reports whether the pod mounts a PersistentVolumeClaim.
func (p Pod) HasClaim(name string) bool {
	for _, volume := range p.Spec.Volumes {
		if volume.PersistentVolumeClaim.ClaimName == name {
			return true
		}
	}
	return false
}

// controller returns the zero Owner for a pod that has none.
func (p Pod) controller() Owner {
	if i := slices.IndexFunc(p.Metadata.OwnerReferences, func(o Owner) bool { return o.Controller }); i >= 0 {
		return p.Metadata.OwnerReferences[i]
	}
	return Owner{}
}

// Problem says why the pod is not ready, and which of its containers holds it up, if one does.
func (p Pod) Problem() (problem, container string) {
	problem = "it is " + p.Status.Phase
	for _, c := range p.Status.Conditions {
		if c.Status != "True" && c.Message != "" {
			problem = c.Message
		}
	}
	all := slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
	i := slices.IndexFunc(all, func(c ContainerStatus) bool { return !c.Ready })
	if i < 0 {
		return problem, ""
	}
	switch state := all[i].State; {
	case state.Waiting != nil && state.Waiting.Reason == "CrashLoopBackOff": // Its message only names the pod again.
		problem = state.Waiting.Reason
	case state.Waiting != nil:
		problem = strings.TrimSpace(state.Waiting.Reason + " " + state.Waiting.Message)
	case state.Terminated != nil && state.Terminated.ExitCode == 0:
		problem = "its container " + all[i].Name + " has completed"
	case state.Terminated != nil:
		problem = "its container " + all[i].Name + " has ended: " + state.Terminated.String()
	}
	if last := all[i].LastState.Terminated; last != nil && all[i].State.Terminated == nil {
		problem += " (it last ended with " + last.String() + ")"
	}
	return problem, all[i].Name
}

// Pods returns the list at an API path.
func (c Client) Pods(ctx context.Context, path string) ([]Pod, error) {
	return Items[Pod](ctx, c, path)
}

// DNSPods returns the pods of cluster DNS that are not over.
func (c Client) DNSPods(ctx context.Context) ([]Pod, error) {
	pods, err := c.Pods(ctx, SystemPath("pods", "")+"?"+DNSSelector)
	return slices.DeleteFunc(pods, Pod.IsOver), err
}

// LastWords returns the end of a container's log: that of its previous run, if it has been started again and has not ended since.
// One that has never run has none.
func (c Client) LastWords(ctx context.Context, p Pod, container string) []string {
	query := url.Values{"container": {container}, "tailLines": {"100"}, "limitBytes": {"1048576"}}
	for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if status.Name == container && status.RestartCount > 0 && status.State.Running != nil {
			query.Set("previous", "true")
		}
	}
	var log []byte
	_ = c.once(ctx, request{Method: http.MethodGet, Path: p.Path() + "/log?" + query.Encode()}, &log)
	return strings.FieldsFunc(string(log), func(r rune) bool { return r == '\n' })
}

// Event is something that happened to an object.
type Event struct {
	InvolvedObject        struct{ Kind, Name, UID string }
	Type, Reason, Message string
	// Each reporter sets one of these two.
	LastTimestamp, EventTime time.Time
}

// Events returns those of a namespace, the oldest first.
func (c Client) Events(ctx context.Context, namespace string) ([]Event, error) {
	events, err := Items[Event](ctx, c, CorePath(namespace, "events", ""))
	slices.SortStableFunc(events, func(a, b Event) int {
		return cmp.Or(a.LastTimestamp, a.EventTime).Compare(cmp.Or(b.LastTimestamp, b.EventTime))
	})
	return events, err
}
