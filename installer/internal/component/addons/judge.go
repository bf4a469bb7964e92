package addons

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/remote"
)

// steadyAfter is how long an addon's containers must have run. With no probe, one that crashes is Ready until it does.
const steadyAfter = 10 * time.Second

// A judge says whether objects are ready.
type judge struct {
	api kube.Client
	// unproven, if set, picks the containers that do not count yet.
	unproven func(kube.ContainerStatus) bool
	// unsticks lets it delete the pods that hold up a StatefulSet's rollout for good.
	unsticks bool
	// patience is how long the objects may go without progress, if that is longer than usual.
	patience time.Duration
}

// isUnsteady also holds for a container that has just crashed, which its controller may still count as ready.
func isUnsteady(c kube.ContainerStatus, now time.Time) bool {
	return c.State.Running == nil || now.Sub(c.State.Running.StartedAt) < steadyAfter
}

// notReady is an object that is not ready, with the pod that shows why if there is one.
type notReady struct {
	object workloads.Object
	// progress is the part of the text that changes only when the object gets further.
	progress           error
	pod                kube.Pod
	container, problem string
	// isYoung means that the container has never failed, and only has to run a little longer.
	isYoung bool
}

func (e *notReady) Unwrap() error { return e.progress }

func (e *notReady) Error() string {
	if e.pod.Metadata.Name == "" {
		return e.progress.Error()
	}
	return fmt.Sprintf("%v: the pod %s: %s", e.progress, e.pod.Metadata.Name, e.problem)
}

// check returns the first thing that is wrong with the objects. A pod that is merely young comes last.
func (j judge) check(ctx context.Context, objects []workloads.Object) (young error) {
	for _, o := range objects {
		var live json.RawMessage
		err := j.api.Get(ctx, o.Path(), &live)
		switch isGone := errors.Is(err, kube.ErrNotFound); {
		case isGone && o.MayEnd():
			continue
		case isGone:
			err = &notReady{object: o, progress: fmt.Errorf("%s does not exist in %s", o, cmp.Or(o.Namespace, "the cluster"))}
		case err == nil && o.Name == "":
			err = j.checkList(ctx, o, live)
		case err == nil:
			err = j.checkOne(ctx, o, live)
		}
		if stuck, ok := errors.AsType[*notReady](err); ok && stuck.isYoung {
			young = cmp.Or(young, err)
		} else if err != nil {
			return err
		}
	}
	return young
}

func (j judge) checkList(ctx context.Context, o workloads.Object, live []byte) error {
	var list kube.List[struct{ Metadata kube.Metadata }]
	if err := json.Unmarshal(live, &list); err != nil {
		return err
	}
	var named []workloads.Object
	for _, item := range list.Items {
		o.Name = item.Metadata.Name
		named = append(named, o)
	}
	return j.check(ctx, named)
}

func (j judge) checkOne(ctx context.Context, o workloads.Object, live []byte) error {
	progress := o.Ready(live)
	if progress == nil && j.unproven == nil {
		return nil
	}
	pods, err := j.podsOf(ctx, o, live)
	if err != nil {
		return err
	}
	if progress == nil {
		return j.checkSteady(o, pods)
	}
	found := &notReady{object: o, progress: progress}
	for _, pod := range pods {
		_, ready := pod.Status.Conditions.Ready()
		hasFailedItsJob := o.MayEnd() && pod.Status.Phase == "Failed"
		isStuck := !ready && !pod.IsOver()
		if hasFailedItsJob || isStuck {
			found.pod = pod
			found.problem, found.container = pod.Problem()
		}
		if isStuck && j.unsticks {
			if err := j.unstick(ctx, o, live, pod); err != nil {
				return err
			}
		}
	}
	return found
}

// unstick deletes a pod that is not ready, if its StatefulSet has another template by now. That would wait for it for ever:
// https://github.com/kubernetes/kubernetes/issues/67250
func (j judge) unstick(ctx context.Context, o workloads.Object, live []byte, pod kube.Pod) error {
	revision := o.RollsTo(live)
	if revision == "" || pod.Metadata.Labels["controller-revision-hash"] == revision {
		return nil
	}
	remote.Note(ctx, "deleting the pod "+pod.Metadata.Name+", which is not ready and is of another revision")
	return j.api.Delete(ctx, pod.Path())
}

func (j judge) checkSteady(o workloads.Object, pods []kube.Pod) error {
	for _, pod := range slices.DeleteFunc(pods, kube.Pod.IsOver) {
		if i := slices.IndexFunc(pod.Status.ContainerStatuses, j.unproven); i >= 0 {
			c := pod.Status.ContainerStatuses[i]
			problem := fmt.Sprintf("its container %s has not yet run for %s (restarts: %d)", c.Name, steadyAfter, c.RestartCount)
			return &notReady{o, fmt.Errorf("%s is not steady yet", o), pod, c.Name, problem, c.State.Running != nil && c.RestartCount == 0}
		}
	}
	return nil
}

func (j judge) podsOf(ctx context.Context, o workloads.Object, live []byte) ([]kube.Pod, error) {
	var owner struct {
		Spec struct {
			Selector struct{ MatchLabels map[string]string }
		}
	}
	if err := json.Unmarshal(live, &owner); err != nil {
		return nil, err
	}
	var labels []string
	for key, value := range owner.Spec.Selector.MatchLabels {
		labels = append(labels, key+"="+value)
	}
	query := "labelSelector=" + url.QueryEscape(strings.Join(labels, ","))
	if o.Kind == "Pod" {
		query = "fieldSelector=" + url.QueryEscape("metadata.name="+o.Name)
	} else if len(labels) == 0 {
		return nil, nil
	}
	pods, err := j.api.Pods(ctx, kube.CorePath(o.Namespace, "pods", "")+"?"+query)
	return slices.DeleteFunc(pods, func(p kube.Pod) bool { return o.Kind != "Pod" && !p.BelongsTo(o.Kind, o.Name) }), err
}

// explain adds the events and the last lines of the log of the pod that err blames.
func (j judge) explain(ctx context.Context, err error) error {
	stuck, ok := errors.AsType[*notReady](err)
	if !ok {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	o := stuck.object
	explained := &engine.Explained{Cause: err, Events: j.events(ctx, stuck)}
	explained.Fix = fmt.Sprintf("see 'kubectl -n %s describe %s' and its pods, then run the same command again", cmp.Or(o.Namespace, "default"), o)
	if stuck.container != "" {
		explained.Log = j.api.LastWords(ctx, stuck.pod, stuck.container)
	}
	return explained
}

// events returns the last of each kind: the pod's warnings and those of its claims or, with no pod, those of the object and of its ReplicaSets.
func (j judge) events(ctx context.Context, stuck *notReady) (lines []string) {
	all, _ := j.api.Events(ctx, cmp.Or(stuck.object.Namespace, "default"))
	pod := stuck.pod
	for _, e := range all {
		about := e.InvolvedObject
		var matters bool
		switch {
		case about.Kind == "PersistentVolumeClaim":
			matters = pod.HasClaim(about.Name) && pod.Spec.NodeName == ""
		case e.Type != "Warning":
		case pod.Metadata.Name != "":
			matters = about.UID == pod.Metadata.UID
		case about.Kind == "ReplicaSet":
			matters = strings.HasPrefix(about.Name, stuck.object.Name+"-")
		default:
			matters = about.Kind == stuck.object.Kind && about.Name == stuck.object.Name
		}
		if line := e.Reason + ": " + strings.Join(strings.Fields(e.Message), " "); matters {
			lines = append(slices.DeleteFunc(lines, func(other string) bool { return other == line }), line)
		}
	}
	return lines
}
