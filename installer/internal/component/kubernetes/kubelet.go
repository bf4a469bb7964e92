package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

const kubeletLimit = 3 * time.Minute

// AwaitKubelet waits until a kubelet that has just been started stays up, says that it is healthy and, if asked, has reached the API.
// Its node's Ready says nothing of that: it stays true for most of a minute after a kubelet has gone.
func (c *Component) AwaitKubelet(ctx context.Context, h *cluster.Host, reports bool) error {
	have, err := converge.Read(ctx, h.Conn, KubeletConfig)
	if err != nil {
		return err
	}
	url := kubeletHealthURL(have[KubeletConfig])
	renewed := func() (string, error) {
		var lease struct{ Spec struct{ RenewTime string } }
		if !reports {
			return time.Now().String(), nil
		}
		_, err := c.API().Find(ctx, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+h.Name, &lease)
		return lease.Spec.RenewTime, err
	}
	before, err := renewed()
	if err != nil {
		return err
	}
	pid := 0
	exits := 0
	since := time.Now()
	err = engine.Until(ctx, kubeletLimit, 250*time.Millisecond, func() error {
		units, err := systemd.Show(ctx, h.Conn.Run, KubeletUnit)
		if err != nil {
			return err
		}
		unit := units[KubeletUnit]
		if unit.PID != pid {
			if pid != 0 {
				exits++
			}
			pid = unit.PID
			since = time.Now()
		}
		neverSeen := pid == 0 && time.Since(since) > 15*time.Second // One that refuses a flag is gone at once.
		if exits >= 2 || neverSeen {
			return engine.Lasting(errors.New("the kubelet exits as soon as it starts"))
		}
		if url != "" {
			if err := Probe(ctx, h, url); err != nil {
				return fmt.Errorf("the kubelet is not healthy: %w", err)
			}
		}
		if now, err := renewed(); err != nil || now == before {
			return cmp.Or(err, errors.New("the kubelet does not reach the API server"))
		}
		if pid == 0 || time.Since(since) < 2*steady {
			return errors.New("the kubelet does not stay up")
		}
		return nil
	})
	return converge.ExplainUnit(ctx, h.Conn, KubeletUnit, err)
}

// AwaitMirrors waits until the API shows none of a control plane's static pods that its kubelet no longer has. A changed manifest, or a new
// release of the kubelet, gives them other hashes, and the kubelet replaces their mirrors some seconds later. Until then the old ones still count as ready.
func AwaitMirrors(ctx context.Context, c *cluster.Cluster, h *cluster.Host) error {
	const hash = "kubernetes.io/config.hash"
	err := engine.Until(ctx, 2*time.Minute, 500*time.Millisecond, func() error {
		var own kube.List[kube.Pod]
		err := c.API().Get(ctx, kube.NodePath(h.Name)+"/proxy/pods", &own)
		if refusal, ok := errors.AsType[*kube.StatusError](err); ok {
			return refusal // It need not last: the kubelet cannot check who asks while its API server restarts.
		} else if err != nil {
			return err
		}
		for _, name := range StaticPods(c, h) {
			var mirror kube.Pod
			err := c.API().Get(ctx, kube.SystemPath("pods", name+"-"+h.Name), &mirror)
			if errors.Is(err, kube.ErrNotFound) { // The new one may take minutes to appear.
				continue
			} else if err != nil {
				return err
			}
			if !slices.ContainsFunc(own.Items, func(p kube.Pod) bool { return p.Metadata.Annotations[hash] == mirror.Metadata.Annotations[hash] }) {
				return fmt.Errorf("the API still shows the old %s", name)
			}
		}
		return nil
	})
	if err != nil && ctx.Err() == nil { // The checks that follow say whether anything is wrong with the node itself.
		c.Notef("could not tell whether the kubelet of %s has taken over its static pods: %v", h.Name, err)
	}
	return ctx.Err()
}

// kubeletHealthURL returns "" if the configuration turns the endpoint off.
func kubeletHealthURL(config []byte) string {
	var fields kubeyaml.Node
	if objects, _ := kubeyaml.Parse(config); len(objects) > 0 {
		fields = objects[0]
	}
	port := cmp.Or(fields.Get("healthzPort").Text(), "10248")
	if port == "0" {
		return ""
	}
	return "http://" + net.JoinHostPort(cmp.Or(fields.Get("healthzBindAddress").Text(), "127.0.0.1"), port) + "/healthz"
}
