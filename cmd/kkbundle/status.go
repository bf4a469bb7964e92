package main

import (
	"context"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the health of the hosts, nodes, etcd, registry and certificates",
		Long: `Status looks at the hosts and their services, the nodes with their system pods
and DNS, each etcd member, the registry, and the days left on each certificate.

It needs no bundle and changes nothing. It works while hosts are down and while
an install is running. The exit code is 1 if anything is unhealthy.

With --kubeconfig it needs no SSH, and reports the addons alone.`,
		Example: `  kkbundle status -f cluster.yaml
  kkbundle status -f cluster.yaml --json | jq '[.certificates[].daysLeft] | min'`,
		Args: cobra.NoArgs,
	}
	var o installer.Options
	cluster := addClusterFlags(cmd, &o)
	cluster.addKubeconfig(cmd)
	cmd.Flags().BoolVar(&o.JSON, "json", false, "write the report as JSON")
	cmd.RunE = cluster.runE(func(ctx context.Context) error { return installer.Status(ctx, o) })
	return cmd
}
