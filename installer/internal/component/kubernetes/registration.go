package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/render/kubeadm"
)

const socketAnnotation = "kubeadm.alpha.kubernetes.io/cri-socket"

// Reported returns the observer that waits until a node's status is that of its kubelet as it now runs.
// What etcd has of it may be from long ago, and routes are made from its address.
func (c *Component) Reported() cluster.Observer {
	return cluster.Always("wait for the kubelet to report", func(ctx context.Context, h *cluster.Host) error {
		return converge.ExplainUnit(ctx, h.Conn, KubeletUnit, engine.Until(ctx, apiLimit, 500*time.Millisecond, func() error {
			var node kube.Node
			if err := c.API().Get(ctx, kube.NodePath(h.Name), &node); err != nil {
				return err
			}
			if address, has := node.InternalIP(h.IP().Is6()); has && address != h.IP() {
				return fmt.Errorf("the node still has its old address %s", address)
			}
			if ready, _ := node.Status.Conditions.Ready(); ready.Status == "Unknown" {
				return errors.New("the kubelet has not reported")
			}
			return nil
		}))
	})
}

// Heard is Reported for a node that may look ready and unchanged although its kubelet does not reach the API.
func (c *Component) Heard() cluster.Observer {
	return func(ctx context.Context, h *cluster.Host) (engine.Work, error) {
		work, err := c.Reported()(ctx, h)
		reported := work[0].Apply
		work[0].Apply = func(ctx context.Context) error {
			if err := c.AwaitKubelet(ctx, h, true); err != nil {
				return err
			}
			return reported(ctx)
		}
		return work, err
	}
}

// Mark gives a node what kubeadm gave it when it joined. One that its kubelet has registered again has none of that.
// https://github.com/kubernetes/kubernetes/blob/v1.33.4/cmd/kubeadm/app/phases/patchnode/patchnode.go
func (c *Component) Mark(ctx context.Context, h *cluster.Host) error {
	var node kube.Node
	if err := c.API().Get(ctx, kube.NodePath(h.Name), &node); err != nil {
		return err
	}
	if h.IsControlPlane() && !node.IsControlPlane() {
		have, err := converge.Read(ctx, h.Conn, kubeadm.ConfigPath)
		if err == nil {
			err = c.runWith(ctx, h, have[kubeadm.ConfigPath], initPhase("mark-control-plane")...)
		}
		if err != nil {
			return err
		}
	}
	socket := kubeadm.CRISocket(c.File, c.State.Decisions)
	// From v1.34 each node keeps that in a file: https://github.com/kubernetes/enhancements/issues/4656
	if c.Traits.Version.AtLeast(34) || node.Metadata.Annotations[socketAnnotation] == socket {
		return nil
	}
	return c.API().Patch(ctx, kube.NodePath(h.Name), kube.Object{"metadata": kube.Object{"annotations": kube.Object{socketAnnotation: socket}}})
}

// ExemptFromWebhooks returns the observer that keeps admission webhooks from holding up a cluster in which their own pods cannot run yet.
// It does not wait for the API server to be ready, which that may need.
func (c *Component) ExemptFromWebhooks() cluster.Observer {
	return cluster.Always("exempt the cluster's own objects from admission webhooks that fail closed, for now", func(ctx context.Context, h *cluster.Host) error {
		return c.Explain(ctx, h, c.exempt(ctx, h))
	})
}

func (c *Component) exempt(ctx context.Context, h *cluster.Host) error {
	return engine.Until(ctx, apiLimit, 500*time.Millisecond, func() error {
		return h.API().ExemptFromWebhooks(ctx, c.Traits.Version.AtLeast(21))
	})
}

// InitRestored is Init on a snapshot's data. kubeadm writes to the API as soon as that answers, so the webhooks are seen to meanwhile.
func (c *Component) InitRestored(ctx context.Context, h *cluster.Host) (engine.Work, error) {
	work, err := c.Init(ctx, h)
	for i, change := range work {
		work[i].Apply = func(ctx context.Context) error {
			meanwhile, stop := context.WithCancel(ctx)
			var exempting sync.WaitGroup
			defer exempting.Wait()
			defer stop()
			exempting.Go(func() {
				// No failure lasts here: kubeadm has yet to write the kubeconfig. The next step does this again, and reports.
				for c.exempt(meanwhile, h) != nil && meanwhile.Err() == nil {
					time.Sleep(250 * time.Millisecond)
				}
			})
			return change.Apply(ctx)
		}
	}
	return work, err
}

// EndExemption returns the observer that undoes ExemptFromWebhooks, once the webhooks' pods have had time to start.
func (c *Component) EndExemption() cluster.Observer {
	return cluster.Always("end the exemption from admission webhooks", func(ctx context.Context, _ *cluster.Host) error {
		if err := engine.Until(ctx, 2*time.Minute, time.Second, func() error { return c.API().ExemptingWebhooksRun(ctx) }); err != nil {
			c.Notef("%v; it fails closed, so all that it covers is refused until it runs", err)
		}
		return c.API().EndExemption(ctx)
	})
}
