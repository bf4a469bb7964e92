package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/component/etcd"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/installer/internal/host/state"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/internal/imageref"
)

// EarlierPods keeps each static pod's manifest from before its last upgrade.
const EarlierPods = cluster.KubeDir + "/before-upgrade"

// ManifestPhase returns the phase of kubeadm init that writes a static pod's manifest.
func ManifestPhase(pod string) []string {
	if pod == "etcd" {
		return []string{"etcd", "local"}
	}
	return []string{"control-plane", strings.TrimPrefix(pod, "kube-")}
}

func initPhase(phase ...string) []string { return append([]string{"init", "phase"}, phase...) }

func putManifest(ctx context.Context, h *cluster.Host, path string, content []byte) error {
	return converge.Apply(ctx, h.Conn, converge.Set{Part: state.PartKubernetes, Files: []converge.File{{Path: path, Content: content, Mode: 0o600}}})
}

// upgradePod has write renew a manifest, and waits for its pod. One that does not come up is rolled back.
func (c *Component) upgradePod(ctx context.Context, pod StaticPod, write func(context.Context) error) error {
	h := pod.Host
	errSame := errors.New("the pod stays as it is")
	quorum := func(except ...string) error {
		if pod.Name != "etcd" {
			return nil
		}
		return etcd.AdminOf(c.Cluster).AwaitBeforeRestart(ctx, except...)
	}
	have, err := converge.Read(ctx, h.Conn, pod.Path())
	old := have[pod.Path()]
	if err == nil && len(old) > 0 {
		err = quorum()
	}
	if err != nil {
		return err
	}
	changed := false
	release := func() {}
	err = pod.Replace(ctx, func(ctx context.Context) error {
		if err := write(ctx); err != nil {
			return err
		}
		now, err := converge.Read(ctx, h.Conn, pod.Path())
		if changed = err == nil && !samePod(old, now[pod.Path()]); !changed {
			return errors.Join(err, errSame)
		}
		if pod.Name == "etcd" {
			release = StaticPod{c.Cluster, h, "kube-apiserver"}.holdDown(ctx)
		}
		return putManifest(ctx, h, EarlierPods+"/"+pod.Name+".yaml", old)
	})
	release()
	switch {
	case errors.Is(err, errSame):
		err = c.Explain(ctx, h, engine.Until(ctx, apiLimit, 500*time.Millisecond, func() error { return pod.Healthy(ctx) }))
	case err != nil && changed && len(old) > 0 && ctx.Err() == nil:
		if back := pod.Replace(ctx, func(ctx context.Context) error { return putManifest(ctx, h, pod.Path(), old) }); back != nil {
			c.Notef("%s: the earlier %s was put back, and does not run either: %v", h.Name, pod.Name, back)
		} else {
			c.Notef("%s: the earlier %s runs again", h.Name, pod.Name)
		}
	}
	if err != nil {
		return err
	}
	return quorum()
}

// holdDown keeps an API server stopped until release is called, or for 20 seconds. One whose etcd is away takes
// requests and answers none: its clients would not turn to another, and the kubelet would wait for it before it starts the new etcd.
func (p StaticPod) holdDown(ctx context.Context) (release func()) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	var holding sync.WaitGroup
	holding.Go(func() {
		for seconds := drainSeconds; ctx.Err() == nil; seconds = 0 {
			instances, _ := p.containers().Instances(ctx, p.Name) // Without this, the wait is only longer.
			for _, one := range instances {
				if one.Running {
					_ = p.containers().Stop(ctx, one.ID, seconds)
				}
			}
			select {
			case <-ctx.Done():
			case <-time.After(500 * time.Millisecond):
			}
		}
	})
	return func() {
		cancel()
		holding.Wait()
	}
}

// samePod reports whether two manifests give one pod, however each is written.
func samePod(a, b []byte) bool {
	var pods [2]struct {
		Metadata struct{ Labels, Annotations map[string]string }
		Spec     any
	}
	return yaml.Unmarshal(a, &pods[0]) == nil && yaml.Unmarshal(b, &pods[1]) == nil && reflect.DeepEqual(pods[0], pods[1])
}

// awaitMirror waits until the API shows a static pod with the version in its manifest. kubeadm upgrades CoreDNS and kube-proxy only once it shows all API servers so.
// https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kubeadm/app/phases/upgrade/postupgrade.go#L48
func (c *Component) awaitMirror(ctx context.Context, h *cluster.Host, name string) error {
	own, err := StaticPod{c.Cluster, h, name}.Container(ctx)
	if err != nil {
		return err
	}
	want, _ := imageref.Parse(own.Get("image").Text())
	return c.Explain(ctx, h, engine.Until(ctx, apiLimit, 500*time.Millisecond, func() error {
		var pod kube.Pod
		if err := h.API().Get(ctx, kube.SystemPath("pods", name+"-"+h.Name), &pod); err != nil {
			return err
		}
		if shown, _ := imageref.Parse(pod.Spec.Containers[0].Image); shown.Tag != want.Tag {
			return fmt.Errorf("the kubelet still reports %s", pod.Spec.Containers[0].Image)
		}
		return nil
	}))
}
