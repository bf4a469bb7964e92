// Package container lists, stops and pulls through the command line of a host's runtime: crictl, or docker.
package container

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/host/systemd"
	"kkbundle.dev/kkbundle/internal/catalog/cri"
	"kkbundle.dev/kkbundle/internal/remote"
)

// DockerConfigDir holds the kubelet's credentials for Docker, whose daemon keeps none: each client brings its own.
const DockerConfigDir = "/var/lib/kubelet"

// Client acts on the containers that the kubelet made on one host, and on no others.
type Client struct {
	Run     systemd.Runner
	Runtime *cri.Runtime
	// Socket is where containerd listens, if not at its usual place.
	Socket string
}

func (c Client) ids(ctx context.Context, args ...string) ([]string, error) {
	out, err := c.Run(ctx, remote.Command{Args: args, Timeout: time.Minute})
	return strings.Fields(out.Text()), err
}

// listing returns the command that lists the running system containers with a name in their pod, the newest first.
func (c Client) listing(name string) []string {
	if c.Runtime == cri.Docker {
		return []string{"docker", "ps", "--filter", "label=io.kubernetes.container.name=" + name, "--filter", "label=io.kubernetes.pod.namespace=kube-system"}
	}
	return []string{cri.Crictl, "ps", "--label", "io.kubernetes.container.name=" + name, "--label", "io.kubernetes.pod.namespace=kube-system"}
}

func (c Client) named(ctx context.Context, name string, stoppedToo bool) ([]string, error) {
	args := append(c.listing(name), "--quiet")
	if stoppedToo {
		args = append(args, "--all")
	}
	return c.ids(ctx, args...)
}

func (c Client) binary() string {
	if c.Runtime == cri.Docker {
		return "docker"
	}
	return cri.Crictl
}

// Log returns the last lines of the newest system container with this name, or none.
func (c Client) Log(ctx context.Context, name string) []string {
	ids, _ := c.named(ctx, name, true)
	if len(ids) == 0 {
		return nil
	}
	out, _ := c.Run(ctx, remote.Command{Args: []string{c.binary(), "logs", "--tail", "100", ids[0]}, Timeout: time.Minute})
	return strings.FieldsFunc(string(out.Stdout)+string(out.Stderr), func(r rune) bool { return r == '\n' })
}

// Running reports whether a system container with this name runs.
func (c Client) Running(ctx context.Context, name string) bool {
	ids, _ := c.named(ctx, name, false)
	return len(ids) > 0
}

// Instance is one run of a system container.
type Instance struct {
	ID string
	// Pod is its pod's UID, which for a static pod changes with the manifest.
	Pod             string
	Running, Exited bool
}

// Instances returns the system containers with this name, running or not, the newest first.
func (c Client) Instances(ctx context.Context, name string) (all []Instance, _ error) {
	if c.Runtime == cri.Docker {
		out, err := c.Run(ctx, remote.Command{Timeout: time.Minute, Args: append(c.listing(name), "--all", "--format", `{{.ID}} {{.Label "`+podLabel+`"}} {{.Status}}`)})
		for line := range strings.Lines(out.Text()) {
			if f := strings.Fields(line); len(f) > 2 {
				all = append(all, Instance{f[0], f[1], f[2] == "Up", f[2] == "Exited"})
			}
		}
		return all, err
	}
	out, err := c.Run(ctx, remote.Command{Timeout: time.Minute, Args: append(c.listing(name), "--all", "--output", "json"), Secret: true})
	if err != nil {
		return nil, err
	}
	var list struct {
		Containers []struct {
			ID, State string
			Labels    map[string]string
		}
	}
	err = json.Unmarshal(out.Stdout, &list)
	for _, one := range list.Containers {
		all = append(all, Instance{one.ID, one.Labels[podLabel], one.State == "CONTAINER_RUNNING", one.State == "CONTAINER_EXITED"})
	}
	return all, err
}

// Stop ends a container, by force after some seconds.
func (c Client) Stop(ctx context.Context, id string, seconds int) error {
	_, err := c.Run(ctx, remote.Command{Args: []string{c.binary(), "stop", "-t", strconv.Itoa(seconds), id}})
	return err
}

// Restart stops the system containers with this name, which the kubelet then starts again.
func (c Client) Restart(ctx context.Context, name string) error {
	ids, err := c.named(ctx, name, false)
	if err == nil && len(ids) > 0 {
		_, err = c.Run(ctx, remote.Command{Args: append([]string{c.binary(), "stop", "-t", "10"}, ids...)})
	}
	return err
}

// RemoveAll removes every pod. The kubelet must have been stopped.
func (c Client) RemoveAll(ctx context.Context) error {
	if c.Runtime == cri.Docker {
		ids, err := c.ids(ctx, "docker", "ps", "--all", "--quiet", "--filter", "label="+podLabel)
		if err == nil && len(ids) > 0 {
			_, err = c.Run(ctx, remote.Command{Args: append([]string{"docker", "rm", "--force", "--volumes"}, ids...)})
		}
		return err
	}
	// A pod whose network plugin needs the API cannot be removed cleanly once that is gone, but its containers are stopped.
	_, removeErr := c.Run(ctx, remote.Command{Args: []string{cri.Crictl, "rmp", "--all", "--force"}})
	if removeErr == nil {
		return nil
	}
	out, err := c.Run(ctx, remote.Command{Args: []string{cri.Crictl, "ps", "--output", "json"}})
	var running struct{ Containers []struct{} }
	if err != nil || json.Unmarshal(out.Stdout, &running) != nil || len(running.Containers) > 0 {
		return removeErr
	}
	// Their sandboxes are then ended directly.
	ids, err := c.ids(ctx, "ctr", "--namespace", "k8s.io", "tasks", "list", "--quiet")
	if err == nil && len(ids) > 0 {
		_, err = c.Run(ctx, remote.Command{Args: append([]string{"ctr", "--namespace", "k8s.io", "tasks", "delete", "--force"}, ids...)})
	}
	return err
}

// Listings returns the commands that print all containers and all images, for people to read.
func (c Client) Listings() (containers, images []string) {
	containers = []string{c.binary(), "ps", "--all"}
	if c.Runtime == cri.Docker { // Its default columns hold each container's command line.
		containers = append(containers, "--format", "table {{.Names}}\t{{.Image}}\t{{.Status}}")
	}
	return containers, []string{c.binary(), "images"}
}

// Images returns the images that the host has, or none if its runtime does not run yet.
func (c Client) Images(ctx context.Context) (present []string) {
	if c.Runtime == cri.Docker {
		present, _ = c.ids(ctx, "docker", "images", "--format", "{{.Repository}}:{{.Tag}}")
		return present
	}
	out, _ := c.Run(ctx, remote.Command{Args: []string{cri.Crictl, "images", "--output", "json"}})
	var list struct{ Images []struct{ RepoTags []string } }
	_ = json.Unmarshal(out.Stdout, &list)
	for _, image := range list.Images {
		present = append(present, image.RepoTags...)
	}
	return present
}

// Pull pulls an image with the credentials that the kubelet would use.
func (c Client) Pull(ctx context.Context, image string) error {
	args := []string{cri.Crictl, "--timeout", "20m", "pull", image}
	if c.Runtime == cri.Docker {
		args = []string{"docker", "--config", DockerConfigDir, "pull", "--quiet", image}
	}
	_, err := c.Run(ctx, remote.Command{Args: args, Timeout: 20 * time.Minute})
	return err
}

// RestartSystem stops every container of kube-system but these, which the kubelet then starts again.
func (c Client) RestartSystem(ctx context.Context, except ...string) error {
	args := []string{cri.Crictl, "ps", "--quiet", "--label", "io.kubernetes.pod.namespace=kube-system"}
	if c.Runtime == cri.Docker {
		args = []string{"docker", "ps", "--quiet", "--filter", "label=io.kubernetes.pod.namespace=kube-system", "--filter", "label=io.kubernetes.docker.type=container"}
	}
	ids, err := c.ids(ctx, args...)
	for _, name := range except {
		kept, listErr := c.named(ctx, name, false)
		err = cmp.Or(err, listErr)
		ids = slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(kept, id) })
	}
	if err == nil && len(ids) > 0 {
		_, err = c.Run(ctx, remote.Command{Args: append([]string{c.binary(), "stop", "-t", "10"}, ids...)})
	}
	return err
}

// RunOnce runs a binary of an image that the host has, with no network, and with one directory of the host at the same path.
func (c Client) RunOnce(ctx context.Context, image, dir string, command remote.Command) (remote.Output, error) {
	const name = "kkbundle-once"
	var removals [][]string
	var run []string
	if c.Runtime == cri.Docker {
		removals = [][]string{{"docker", "rm", "--force", name}}
		run = []string{"docker", "run", "--rm", "--name", name, "--network=none", "--security-opt", "label=disable", "--volume", dir + ":" + dir, "--entrypoint="}
	} else {
		ctr := []string{"ctr", "--address", strings.TrimPrefix(cmp.Or(c.Socket, c.Runtime.Socket), "unix://"), "--namespace", "k8s.io"}
		removals = [][]string{slices.Concat(ctr, []string{"tasks", "delete", "--force", name}), slices.Concat(ctr, []string{"containers", "delete", name})}
		run = slices.Concat(ctr, []string{"run", "--rm", "--mount", "type=bind,src=" + dir + ",dst=" + dir + ",options=rbind:rw"})
	}
	for _, args := range removals {
		_, _ = c.Run(ctx, remote.Command{Args: args, Timeout: time.Minute}) // Only a run that was killed leaves one.
	}
	for _, variable := range command.Env {
		run = append(run, "--env", variable)
	}
	if run = append(run, image); c.Runtime != cri.Docker {
		run = append(run, name)
	}
	return c.Run(ctx, remote.Command{Args: append(run, command.Args...), Timeout: command.Timeout})
}
