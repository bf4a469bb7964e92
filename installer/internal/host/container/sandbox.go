package container

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/remote"
)

// podLabel is how the kubelet marks a container or a sandbox with its pod's UID.
const podLabel = "io.kubernetes.pod.uid"

// Sandbox is what holds a pod's network. A pod gets a new one, and with it a new address, whenever that has ended.
type Sandbox struct {
	// ID is whole, as a network plugin is told it.
	ID  string
	Pod string
}

// Sandboxes returns those that run.
func (c Client) Sandboxes(ctx context.Context) (all []Sandbox, _ error) {
	if c.Runtime == cri.Docker { // https://github.com/Mirantis/cri-dockerd/blob/v0.3.21/core/docker_service.go has the labels.
		fields, err := c.ids(ctx, "docker", "ps", "--no-trunc", "--filter", "label=io.kubernetes.docker.type=podsandbox", "--format", `{{.ID}}={{.Label "`+podLabel+`"}}`)
		for _, field := range fields {
			id, pod, _ := strings.Cut(field, "=")
			all = append(all, Sandbox{id, pod})
		}
		return all, err
	}
	out, err := c.Run(ctx, remote.Command{Timeout: time.Minute, Args: []string{cri.Crictl, "pods", "--state", "ready", "--output", "json"}, Secret: true})
	if err != nil {
		return nil, err
	}
	var list struct {
		Items []struct {
			ID     string
			Labels map[string]string
		}
	}
	err = json.Unmarshal(out.Stdout, &list)
	for _, one := range list.Items {
		all = append(all, Sandbox{one.ID, one.Labels[podLabel]})
	}
	return all, err
}

// StopSandboxes gives the containers in some sandboxes Kubernetes' usual 30 seconds, and then ends those. The kubelet must have been stopped.
func (c Client) StopSandboxes(ctx context.Context, sandboxes []Sandbox) error {
	var stops errgroup.Group
	stops.SetLimit(32)
	for _, s := range sandboxes {
		stops.Go(func() error { return c.stopSandbox(ctx, s) })
	}
	stopErr := stops.Wait()
	// A network plugin that could not release an address fails a stop that has worked, and the kubelet asks it again.
	running, err := c.Sandboxes(ctx)
	if i := slices.IndexFunc(running, func(s Sandbox) bool { return slices.Contains(sandboxes, s) }); i >= 0 {
		return cmp.Or(stopErr, fmt.Errorf("the sandbox %s still runs", running[i].ID))
	}
	return err
}

func (c Client) stopSandbox(ctx context.Context, s Sandbox) error {
	list, stop := []string{cri.Crictl, "ps", "--quiet", "--pod", s.ID}, "stopp"
	if c.Runtime == cri.Docker {
		list, stop = []string{"docker", "ps", "--quiet", "--filter", "label=io.kubernetes.sandbox.id=" + s.ID}, "stop"
	}
	ids, err := c.ids(ctx, list...)
	if err == nil && len(ids) > 0 {
		_, err = c.Run(ctx, remote.Command{Args: append([]string{c.binary(), "stop", "-t", "30"}, ids...)})
	}
	if err == nil {
		_, err = c.Run(ctx, remote.Command{Args: []string{c.binary(), stop, s.ID}})
	}
	return err
}
