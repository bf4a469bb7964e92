package main

import (
	"context"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
	"kkbundle.dev/kkbundle/internal/fault"
)

func newDeployCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy -f CLUSTER",
		Short: "Push a bundle's images and apply its addons to a running cluster",
		Long: `Deploy pushes a bundle's images and applies the Cluster file's addons, and changes
nothing else. The bundle need not have Kubernetes. It shows what will change, checks
what it can, asks, and waits until the workloads are ready. An upgrade that fails is
rolled back, and the exit code is 1.

With --kubeconfig it needs no SSH and no hosts, and pushes to registry.privateRegistry.
Without, a file that has no hosts means the cluster that this machine is a control plane of.`,
		Example: `  kkbundle deploy -a app.tar.gz -f cluster.yaml --dry-run
  kkbundle deploy -a delta.tar.gz --base app.tar.gz --pubkey vendor.pub -f cluster.yaml
  kkbundle deploy -a app.tar.gz -f app.yaml --kubeconfig ~/.kube/config --timeout 10m
  kkbundle deploy -a app.tar.gz -f cluster.yaml --remove old-addon`,
		Args: cobra.NoArgs,
	}
	var o installer.DeployOptions
	cluster := addInstallFlags(cmd, &o.Options)
	cluster.addonsOnly = true
	cluster.addKubeconfig(cmd)
	addDowngradeFlag(cmd, &o.AllowDowngrade)
	flags := cmd.Flags()
	flags.DurationVar(&o.Timeout, "timeout", 0, "give the addons this long to be ready, and each hook to end (default: until 5m pass with no progress)")
	flags.StringSliceVar(&o.Remove, "remove", nil, "uninstall the addon `[NAMESPACE/]NAME` that has left the file, but for its volumes; may be repeated")
	flags.Lookup("filename").Usage = "the Cluster `FILE`, which may have only addons"
	flags.Lookup("local").Hidden = true
	_ = cmd.MarkFlagRequired("filename")
	cmd.RunE = cluster.runE(func(ctx context.Context) error {
		if flags.Changed("timeout") && o.Timeout <= 0 {
			return fault.Invalid.Errorf("--timeout must be above zero, such as 10m")
		}
		return installer.Deploy(ctx, o)
	})
	return cmd
}
