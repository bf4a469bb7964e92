package installer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"kkbundle.dev/kkbundle/installer/internal/component/addons"
	"kkbundle.dev/kkbundle/installer/internal/component/kubernetes"
	"kkbundle.dev/kkbundle/installer/internal/component/network"
	"kkbundle.dev/kkbundle/installer/internal/component/system"
	"kkbundle.dev/kkbundle/installer/internal/kube"
	"kkbundle.dev/kkbundle/installer/internal/operation/backup"
	"kkbundle.dev/kkbundle/installer/internal/render/workloads"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/remote"
)

// Agent serves one run's calls on a host, over the SSH session's input and output.
func Agent(ctx context.Context, stdin io.Reader, stdout io.Writer) error {
	return remote.Serve(ctx, stdin, stdout)
}

// Task does one of the jobs that units and timers on a host start, with the settings in a file.
func Task(ctx context.Context, name, settingsFile string) error {
	switch name {
	case network.Task:
		return runTask(ctx, settingsFile, network.RunTask)
	case backup.Task:
		return runTask(ctx, settingsFile, backup.RunScheduled)
	case system.HostsTask:
		return runTask(ctx, settingsFile, system.RunHosts)
	case kubernetes.RenewTask:
		return runTask(ctx, settingsFile, kubernetes.RunRenewal)
	}
	return fault.Invalid.Errorf("there is no task %q", name)
}

// PostRenderVariable is set, to the settings file of PostRender, when helm starts kkbundle.
const PostRenderVariable = kube.PostRenderVariable

// PostRender gives the images in a chart's rendered output their names in the cluster's registry.
func PostRender(ctx context.Context, settingsFile string, stdin io.Reader, stdout io.Writer) error {
	return runTask(ctx, settingsFile, func(_ context.Context, r workloads.Retarget) error { return addons.RunRetarget(r, stdin, stdout) })
}

func runTask[T any](ctx context.Context, settingsFile string, task func(context.Context, T) error) error {
	data, err := os.ReadFile(settingsFile)
	if err != nil {
		return err
	}
	var settings T
	if err := json.Unmarshal(data, &settings); err != nil {
		return fmt.Errorf("%s: %w", settingsFile, err)
	}
	return task(ctx, settings)
}
