package main

import (
	"context"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
)

func newDiagnoseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diagnose",
		Short: "Gather a redacted archive of logs and settings to carry out of the gap",
		Long: `Diagnose writes one archive with the cluster's status, its nodes, pods, events,
Helm releases and volumes, each host's facts, settings, journals and system
containers' logs, the Cluster file, and the log of earlier runs. Keys, passwords,
tokens and kubeconfigs are left out; host names and addresses are not.
Applications' logs are gathered only from the namespaces that -n names.

It needs no bundle and changes nothing. What it cannot gather, such as a host
that is down, is listed in the archive.`,
		Example: `  kkbundle diagnose -f cluster.yaml
  kkbundle diagnose -f cluster.yaml -n shop -n billing
  kkbundle diagnose -f cluster.yaml -o /media/usb/diagnose.tar.gz`,
		Args: cobra.NoArgs,
	}
	var o installer.DiagnoseOptions
	cluster := addClusterFlags(cmd, &o.Options)
	flags := cmd.Flags()
	flags.StringVarP(&o.Output, "output", "o", "", "write the archive to `FILE`, which must not exist (default diagnose-<cluster name>-<time>.tar.gz)")
	flags.StringVar(&o.RunLog, "log-file", "", "carry the log of earlier runs from `FILE` (default kkbundle-<cluster name>.log)")
	flags.StringArrayVarP(&o.Namespaces, "namespace", "n", nil, "also gather the workloads, events and pods' logs of `NAMESPACE`; may be repeated")
	cmd.RunE = cluster.runE(func(ctx context.Context) error { return installer.Diagnose(ctx, o) })
	return cmd
}
