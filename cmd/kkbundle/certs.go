package main

import (
	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
)

func newCertsCommand() *cobra.Command {
	return newGroup("certs", "List or renew the cluster's certificates", newCheckExpirationCommand(), newRenewCommand())
}

func newCheckExpirationCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check-expiration",
		Short: "List every certificate with the days that it has left",
		Long: `Check-expiration lists the certificates of Kubernetes, its kubelets, etcd and the
registry on each host, with their authorities.

It needs no bundle and no running cluster, and changes nothing. The exit code is
1 if one has expired or a host cannot be reached.`,
		Example: `  kkbundle certs check-expiration -f cluster.yaml
  kkbundle certs check-expiration -f cluster.yaml --json | jq '[.certificates[].daysLeft] | min'`,
		Args: cobra.NoArgs,
	}
	cluster := addClusterFlags(cmd)
	cmd.Flags().BoolVar(&cluster.options.JSON, "json", false, "write the list as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		o, err := cluster.load(cmd)
		if err != nil {
			return err
		}
		return installer.CheckCertificates(cmd.Context(), o)
	}
	return acceptKubeKeyFlags(cmd)
}

func newRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "renew",
		Short: "Renew the certificates of Kubernetes, etcd and the registry",
		Long: `Renew signs the certificates and kubeconfigs of the control planes, etcd and the
registry again, and a kubelet's if it ends within 30 days. It then restarts the
registry and the control planes, one host at a time, and writes a new kubeconfig.

It needs no bundle, and works when the certificates have expired and the cluster
is down. Keys and authorities stay as they are.`,
		Example: `  kkbundle certs renew -f cluster.yaml --dry-run
  kkbundle certs renew -f cluster.yaml`,
		Args: cobra.NoArgs,
	}
	var o installer.RenewOptions
	cluster := addPlanFlags(cmd)
	addKubeconfigFlag(cmd, &o.KubeconfigOut)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.Options, err = cluster.load(cmd); err != nil {
			return err
		}
		return installer.RenewCertificates(cmd.Context(), o)
	}
	return acceptKubeKeyFlags(cmd)
}
