package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/internal/remote"
)

// defaultDrainTimeout is how long a node's pods get to leave, unless the operator says otherwise.
const defaultDrainTimeout = 10 * time.Minute

// spareLimit is how long pods wait for the controller manager and, where no PodDisruptionBudget decides, a workload's last ready one for its replacements.
const spareLimit = 2 * time.Minute

// A Drainer moves pods off nodes through the eviction API, and so within their PodDisruptionBudgets.
// Nodes that are drained at once must share one, so that they do not take a workload's last pods together.
type Drainer struct {
	API func() Client
	// Timeout defaults to ten minutes.
	Timeout time.Duration
	// Force also evicts pods that have no controller, which are then gone for good.
	Force bool

	evicting sync.Mutex
}

// Check returns how many pods would have to leave a node. Its error names those that nothing would start again.
func (d *Drainer) Check(ctx context.Context, node string) (count int, err error) {
	pods, err := d.movable(ctx, node)
	if err != nil {
		return 0, err
	}
	var bare []string
	for _, p := range pods {
		if !p.controller().Controller && p.Metadata.DeletionTimestamp == nil && !d.Force {
			bare = append(bare, p.String())
		}
	}
	if len(bare) > 0 {
		return 0, engine.Explain(fmt.Errorf("no controller would start these pods of %s again: %s", node, strings.Join(bare, ", ")), nil,
			"move or delete them, or give --force to lose them")
	}
	return len(pods), nil
}

// Drain cordons a node and evicts its pods, but for those of DaemonSets and static ones. A node that is gone is drained.
func (d *Drainer) Drain(ctx context.Context, node string) error {
	if _, err := d.Check(ctx, node); err != nil {
		return err
	}
	if err := cordon(ctx, d.API(), node); err != nil {
		return err
	}
	limit := cmp.Or(d.Timeout, defaultDrainTimeout)
	said := ""
	spareUntil := time.Now().Add(min(spareLimit, limit/2))
	found := map[string]bool{}
	err := engine.Until(engine.WithBusy(ctx, nil), limit, time.Second, func() error {
		left, err := d.evict(ctx, node, found, time.Now().Before(spareUntil))
		if err != nil || len(left) == 0 {
			return engine.Lasting(err)
		}
		if text := strings.Join(left, "; "); text != said {
			said = text
			remote.Note(ctx, "waiting: "+text)
		}
		return errors.New(said)
	})
	return engine.Explain(err, nil, fmt.Sprintf(
		"let these pods go (more replicas, room on other nodes, or a wider PodDisruptionBudget) and run the same command again; %s stays cordoned until then", node))
}

// evict asks once for each pod that may go now, and describes all that are still there. It keeps to the pods that it first
// found, by their UIDs: the replacement of one that names its node, or tolerates the cordon, would come back for ever.
func (d *Drainer) evict(ctx context.Context, name string, found map[string]bool, spare bool) (left []string, err error) {
	d.evicting.Lock()
	defer d.evicting.Unlock()
	node, err := d.API().Node(ctx, name)
	if err != nil || node == nil {
		return nil, err
	}
	_, alive := node.Status.Conditions.Ready()
	pods, err := d.movable(ctx, name)
	// Only the controller manager takes a pod out of its Services, and after a restart it does nothing for half a minute. The taint shows it at work.
	if spare && alive && len(pods) > 0 && !slices.ContainsFunc(node.Spec.Taints, func(t Taint) bool { return t.Key == cordonTaint }) {
		return []string{"kube-controller-manager has not noticed the cordon"}, nil
	}
	isFirst := len(found) == 0
	for _, p := range pods {
		if !isFirst && !found[p.Metadata.UID] {
			continue
		}
		found[p.Metadata.UID] = true
		why := "is stopping"
		if p.Metadata.DeletionTimestamp == nil {
			if why, err = d.evictPod(ctx, p, spare && alive); err != nil {
				return nil, err
			}
		} else if !alive { // Only its kubelet could say that it has stopped.
			continue
		}
		left = append(left, p.String()+" "+why)
	}
	return left, err
}

func (d *Drainer) evictPod(ctx context.Context, p Pod, spare bool) (state string, _ error) {
	if owner := p.controller(); spare && owner.Controller {
		if last, err := d.isLastReady(ctx, p); err != nil || last {
			return "is the last ready pod of " + owner.Kind + " " + owner.Name, err
		}
	}
	err := d.API().evict(ctx, p)
	refusal, refused := errors.AsType[*StatusError](err)
	switch {
	case err == nil || errors.Is(err, ErrNotFound):
		return "is stopping", nil
	case refused && refusal.Code == http.StatusTooManyRequests:
		return "may not go yet: " + cmp.Or(strings.Join(refusal.Causes, ", "), refusal.Error()), nil
	case IsTransient(err):
		return "may not go yet: " + err.Error(), nil
	}
	return "", fmt.Errorf("evicting %s: %w", p, err)
}

// isLastReady reports whether a pod has siblings, and alone of them is ready.
func (d *Drainer) isLastReady(ctx context.Context, p Pod) (bool, error) {
	if !p.serves() {
		return false, nil
	}
	path := "/api/v1/namespaces/" + p.Metadata.Namespace + "/pods"
	if hash := p.Metadata.Labels["pod-template-hash"]; hash != "" {
		path += "?labelSelector=" + url.QueryEscape("pod-template-hash="+hash)
	}
	pods, err := d.API().Pods(ctx, path)
	siblings := slices.DeleteFunc(pods, func(other Pod) bool {
		return other.Metadata.UID == p.Metadata.UID || other.HasEnded() || other.controller().UID != p.controller().UID
	})
	return len(siblings) > 0 && !slices.ContainsFunc(siblings, Pod.serves), err
}

func (d *Drainer) movable(ctx context.Context, node string) ([]Pod, error) {
	pods, err := d.API().Pods(ctx, PodsPath(node))
	return slices.DeleteFunc(pods, func(p Pod) bool {
		// A static pod's mirror belongs to its node.
		return p.HasEnded() || p.controller().Kind == "DaemonSet" || p.controller().Kind == "Node"
	}), err
}

// evict asks once that a pod be ended. A PodDisruptionBudget refuses with status 429, and is named in the error's Causes.
func (c Client) evict(ctx context.Context, p Pod) (err error) {
	// Before Kubernetes 1.22 there is only the beta: https://kubernetes.io/docs/concepts/scheduling-eviction/api-eviction/#calling-the-eviction-api
	for _, version := range []string{"policy/v1", "policy/v1beta1"} {
		body := fmt.Appendf(nil, `{"apiVersion":%q,"kind":"Eviction","metadata":{"name":%q,"namespace":%q}}`, version, p.Metadata.Name, p.Metadata.Namespace)
		err = c.once(ctx, request{Method: http.MethodPost, Path: p.Path() + "/eviction", ContentType: "application/json", Body: body}, nil)
		if status, ok := errors.AsType[*StatusError](err); !ok || status.Code != http.StatusBadRequest {
			break
		}
	}
	return err
}

// cordonAnnotation tells our cordon from an administrator's, which is never lifted.
const cordonAnnotation = "kkbundle.dev/cordoned"

// cordonTaint is the controller manager's answer to a cordon.
const cordonTaint = "node.kubernetes.io/unschedulable"

// cordon keeps new pods off a node, if there is one of that name.
func cordon(ctx context.Context, api Client, name string) error {
	node, err := api.Node(ctx, name)
	if err != nil || node == nil || node.Spec.Unschedulable {
		return err
	}
	return setCordon(ctx, api, name, new("true"))
}

// Uncordon undoes cordon.
func Uncordon(ctx context.Context, api Client, name string) error {
	node, err := api.Node(ctx, name)
	if err != nil || node == nil || !Cordoned(*node) {
		return err
	}
	return setCordon(ctx, api, name, nil)
}

// Cordoned reports whether a node has a cordon that Uncordon would lift.
func Cordoned(node Node) bool { return node.Metadata.Annotations[cordonAnnotation] != "" }

func setCordon(ctx context.Context, api Client, name string, mark *string) error {
	return api.Patch(ctx, NodePath(name), Object{
		"metadata": Object{"annotations": Object{cordonAnnotation: mark}},
		"spec":     Object{"unschedulable": mark != nil},
	})
}
