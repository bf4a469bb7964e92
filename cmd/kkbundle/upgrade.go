package main

import (
	"context"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
	"kkbundle.dev/kkbundle/internal/fault"
)

func newUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Upgrade a running cluster from a newer bundle",
		Long: `Upgrade takes a cluster to the Cluster file's kubernetes.version, or else to the
bundle's newest, one minor at a time. The runtime, etcd, the network plugin, the
addons and the registry service follow the bundle too.

It saves a backup on the hosts and pushes the images. Then it upgrades the control
planes one by one and the workers in batches, each drained and checked, and
stops at the first that is not healthy. Running it again goes on from there.

With --rollback and the old bundle, it takes the last upgrade back, finished or
not. Its plan says whether etcd's data stays, or goes back to that backup.`,
		Example: `  kkbundle upgrade -a new.tar.gz -f cluster.yaml --dry-run
  kkbundle upgrade -a new.tar.gz -f cluster.yaml
  kkbundle upgrade -a delta.tar.gz --base old.tar.gz -f cluster.yaml --batch 5
  kkbundle upgrade --rollback -a old.tar.gz -f cluster.yaml`,
	}
	var o installer.UpgradeOptions
	cluster := addInstallFlags(cmd, &o.Options)
	flags := cmd.Flags()
	rollback := flags.Bool("rollback", false, "go back to the versions from before the last upgrade, which the bundle must have")
	flags.StringVar(&o.KubeconfigOut, "kubeconfig-out", "", "write the administrator's renewed kubeconfig to `FILE` (default kubeconfig-<cluster name>)")
	flags.StringVar(&o.Overrides.KubernetesVersion, "with-kubernetes", "", "go to this `VERSION` of Kubernetes, whatever the file says")
	addKubeSphereFlag(cmd, "upgrade KubeSphere; its version may follow as an argument")
	flags.IntVar(&o.Batch, "batch", 0, "upgrade `N` workers at once (default a tenth of them)")
	flags.DurationVar(&o.DrainTimeout, "drain-timeout", 0, "give a node's pods this `TIME` to leave (default 10m)")
	flags.BoolVar(&o.Force, "force", false, "also evict pods that no controller will start again")
	flags.BoolVar(&o.SkipDrain, "skip-drain", false, "leave the pods on each node while it is upgraded")
	flags.BoolVar(&o.SkipPush, "skip-push-images", false, "take it that the registry has the images")
	flags.BoolVar(&o.SkipAddons, "skip-install-addons", false, "leave the addons as they are")
	addDowngradeFlag(cmd, &o.AllowDowngrade)
	cmd.MarkFlagsMutuallyExclusive("rollback", "with-kubernetes")
	cmd.MarkFlagsMutuallyExclusive("rollback", "with-kubesphere")
	cmd.MarkFlagsMutuallyExclusive("skip-drain", "force")
	cmd.MarkFlagsMutuallyExclusive("skip-drain", "drain-timeout")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.Batch < 0 || o.DrainTimeout < 0 {
			return fault.Invalid.Errorf("--batch and --drain-timeout must not be negative")
		}
		return nil
	}
	cmd.RunE = cluster.runE(func(ctx context.Context) (err error) {
		if o.Overrides.KubeSphereVersion, err = kubeSphereVersion(cmd, o.Options); err != nil {
			return err
		}
		if *rollback {
			return installer.Rollback(ctx, o)
		}
		return installer.Upgrade(ctx, o)
	})
	return acceptKubeKeyFlags(cmd,
		idleFlag{name: "with-etcd", why: "etcd always follows the bundle"},
		idleFlag{name: "skip-pull-images", why: "nodes pull from the cluster's registry before they are drained"},
		idleFlag{name: "skip-dependency-check", why: "a check is ignored by its name, with --ignore-check"})
}
