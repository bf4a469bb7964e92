package kubernetes

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/cluster"
	"kkbundle.dev/kkbundle/installer/internal/engine"
	"kkbundle.dev/kkbundle/installer/internal/host/container"
	"kkbundle.dev/kkbundle/installer/internal/host/converge"
	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
)

const (
	// drainSeconds is ample for requests in flight. An API server would go on waiting for its
	// watches until the kubelet kills it, and for all that half minute its successor could not start.
	drainSeconds = 4
	// steady is how long a container must stay healthy to count as such: some give up just after they have begun to answer.
	steady = 3 * time.Second
)

// StaticPod is a pod that a host's kubelet runs from a manifest. It needs no bundle.
type StaticPod struct {
	Cluster *cluster.Cluster
	Host    *cluster.Host
	// Name is that of its container and its file: etcd, kube-apiserver, haproxy and so on.
	Name string
}

// Path is where its manifest is.
func (p StaticPod) Path() string { return cluster.StaticPods + "/" + p.Name + ".yaml" }

func (p StaticPod) containers() container.Client {
	return p.Cluster.Containers(p.Host)
}

// Restart ends the pod's container, and waits until the next one is healthy. It gives up after four have exited.
func (p StaticPod) Restart(ctx context.Context) error { return p.renew(ctx, nil) }

// Replace calls write, which must change the pod in the manifest, and waits until a container
// of the new pod is healthy. It gives up as soon as that has exited twice.
func (p StaticPod) Replace(ctx context.Context, write func(context.Context) error) error {
	return p.renew(ctx, write)
}

func (p StaticPod) renew(ctx context.Context, write func(context.Context) error) error {
	old, err := p.containers().Instances(ctx, p.Name)
	if err == nil && write != nil {
		err = write(ctx)
	}
	if err != nil {
		return err
	}
	for _, one := range old {
		if one.Running {
			_ = p.containers().Stop(ctx, one.ID, drainSeconds) // The kubelet may have been quicker.
		}
	}
	watch := Succession{Old: old, NewPod: write != nil}
	err = watch.Await(ctx, p.containers(), p.Name, apiLimit+time.Minute, func() error { return p.Healthy(ctx) })
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", p.Name, err)
	if watch.seen == nil {
		return converge.ExplainUnit(ctx, p.Host.Conn, KubeletUnit, err)
	}
	return engine.Explain(err, p.containers().Log(ctx, p.Name), "remove the cause that the log shows, then run the same command again")
}

var errExits = errors.New("it exits as soon as it starts")

// Succession follows the containers of one name until a successor of the Old ones is steady.
type Succession struct {
	Old []container.Instance
	// NewPod accepts only a container of another pod than the newest of Old, and gives up sooner on one that keeps exiting.
	NewPod bool
	// Tries is how many may exit before it gives up. The default is four or, with NewPod, two.
	Tries int

	seen    []string
	healthy string
	since   time.Time
}

// Await waits for that successor, of which probe says whether it is healthy.
func (s *Succession) Await(ctx context.Context, on container.Client, name string, limit time.Duration, probe func() error) error {
	return engine.Until(ctx, limit, 500*time.Millisecond, func() error {
		now, err := on.Instances(ctx, name)
		if err != nil {
			return err
		}
		return s.judge(now, probe)
	})
}

// judge takes the containers as they are now. It asks probe about a successor that runs.
func (s *Succession) judge(now []container.Instance, probe func() error) error {
	now = slices.DeleteFunc(slices.Clone(now), func(one container.Instance) bool {
		return slices.ContainsFunc(s.Old, func(old container.Instance) bool { return old.ID == one.ID }) ||
			s.NewPod && len(s.Old) > 0 && one.Pod == s.Old[0].Pod
	})
	for _, one := range now {
		if !slices.Contains(s.seen, one.ID) {
			s.seen = append(s.seen, one.ID)
		}
	}
	tries := 4
	if s.NewPod {
		tries = 2
	}
	switch {
	case len(now) == 0:
		return errors.New("the kubelet has not started it")
	case now[0].Exited && len(s.seen) >= cmp.Or(s.Tries, tries):
		return engine.Lasting(errExits)
	case !now[0].Running:
		return errors.New("it does not run")
	}
	if err := probe(); err != nil {
		s.healthy = ""
		return err
	}
	if s.healthy != now[0].ID {
		s.healthy = now[0].ID
		s.since = time.Now()
	}
	if time.Since(s.since) < steady {
		return errors.New("it does not stay up")
	}
	return nil
}

func (p StaticPod) read(ctx context.Context) (kubeyaml.Objects, error) {
	files, err := converge.Read(ctx, p.Host.Conn, p.Path())
	if err != nil {
		return nil, err
	}
	objects, err := kubeyaml.Parse(files[p.Path()])
	if err != nil || len(objects) == 0 {
		return nil, engine.Lasting(fmt.Errorf("%s: %w", p.Path(), cmp.Or(err, errors.New("it holds no pod"))))
	}
	return objects, nil
}

// Container returns the pod's container, as its manifest has it.
func (p StaticPod) Container(ctx context.Context) (kubeyaml.Node, error) {
	objects, err := p.read(ctx)
	if err != nil {
		return kubeyaml.Node{}, err
	}
	return objects[0].MainContainer(), nil
}

// Edit changes the pod's manifest, and waits for nothing.
func (p StaticPod) Edit(ctx context.Context, edit func(pod kubeyaml.Node)) error {
	objects, err := p.read(ctx)
	if err != nil {
		return err
	}
	edit(objects[0])
	text, err := objects.Marshal()
	if err != nil {
		return err
	}
	return putManifest(ctx, p.Host, p.Path(), text)
}

// Healthy asks the pod once what the kubelet asks it, and an API server also whether it accepts the administrator.
func (p StaticPod) Healthy(ctx context.Context) error {
	objects, err := p.read(ctx)
	if err != nil {
		return err
	}
	if url := probeURL(objects[0].PodSpec().Get("containers").Named(p.Name), p.Host.IP().String()); url != "" {
		err = Probe(ctx, p.Host, url)
	}
	if err == nil && p.Name == "kube-apiserver" {
		err = p.Host.API().Ready(ctx)
	}
	return err
}

// probeURL returns the address of a container's readiness probe, or else of its liveness probe, or "".
func probeURL(container kubeyaml.Node, hostIP string) string {
	get := container.Get("readinessProbe", "httpGet")
	if !get.Exists() {
		get = container.Get("livenessProbe", "httpGet")
	}
	if !get.Exists() {
		return ""
	}
	port := get.Get("port").Text()
	port = cmp.Or(container.Get("ports").Named(port).Get("containerPort").Text(), port)
	return strings.ToLower(cmp.Or(get.Get("scheme").Text(), "http")) + "://" +
		net.JoinHostPort(cmp.Or(get.Get("host").Text(), hostIP), port) + get.Get("path").Text()
}

// Probe returns nil if a health endpoint answers well when it is asked from a host.
func Probe(ctx context.Context, h *cluster.Host, url string) error {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DialContext: h.Conn.Dial, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // As in the kubelet's probes: most are self-signed, and nothing is sent.
	}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return engine.Lasting(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s answers %s", url, resp.Status)
	}
	return nil
}
