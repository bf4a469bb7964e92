package main

import (
	"context"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
)

func newMoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move",
		Short: "Give a cluster the new addresses that its hosts have",
		Long: `Move mends a cluster whose hosts have been given new addresses: certificates,
etcd's members, kubeconfigs, static pods, kubelets, /etc/hosts, the load balancer,
firewall rules, the registry and the pod network. Names and pod CIDRs stay.

Give the hosts their addresses, and put those into the Cluster file, first. It
needs no bundle, and works while the cluster is down. If only some hosts move,
the others go on serving. If it is interrupted, run it again.`,
		Example: `  kkbundle move -f cluster.yaml --dry-run
  kkbundle move -f cluster.yaml
  kkbundle move    # a cluster of this machine alone`,
		Args: cobra.NoArgs,
	}
	var o installer.MoveOptions
	cluster := addPlanFlags(cmd, &o.Options)
	addKubeconfigFlag(cmd, &o.KubeconfigOut)
	cmd.RunE = cluster.runE(func(ctx context.Context) error { return installer.Move(ctx, o) })
	return cmd
}
