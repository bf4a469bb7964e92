package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
)

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [BACKUP]",
		Short: "Bring a cluster back from a backup, in place or on fresh hosts",
		Long: `With --in-place, restore puts etcd back to a backup on the hosts as they are, and
needs no bundle. BACKUP is a file or HOST:PATH; with none, it takes the newest
good scheduled backup on the hosts. Volumes and images stay as they are.

Otherwise it installs the Cluster file's hosts from the bundle, with the CAs and
the objects of a backup. The hosts may differ from the old ones in number, name
and address, and must hold no cluster; a node that is not in the file is deleted.
The bundle must hold the versions that the cluster ran.

It checks the whole backup first. If it is interrupted, run it again.`,
		Example: `  kkbundle restore --in-place -f cluster.yaml --dry-run
  kkbundle restore prod.tar.gz --in-place -f cluster.yaml
  kkbundle restore prod.tar.gz.age --identity key.txt -a bundle.tar.gz -f cluster.yaml`,
	}
	var o installer.RestoreOptions
	var inPlace bool
	cluster := addInstallFlags(cmd, &o.Options)
	flags := cmd.Flags()
	flags.BoolVar(&inPlace, "in-place", false, "restore etcd on the hosts as they are, with no bundle")
	flags.StringArrayVar(&o.IdentityFiles, "identity", nil, "decrypt with the private key of age or SSH in `FILE`; may be repeated")
	flags.StringVar(&o.PassphraseFile, "passphrase-file", "", "decrypt with the passphrase on the first line of `FILE` (default: ask)")
	addKubeconfigFlag(cmd, &o.KubeconfigOut)
	flags.BoolVar(&o.SkipPush, "skip-push-images", false, "take it that the registry has the images")
	flags.BoolVar(&o.SkipAddons, "skip-install-addons", false, "leave the addons as the backup has them")
	addDowngradeFlag(cmd, &o.AllowDowngrade)
	cmd.MarkFlagsMutuallyExclusive("identity", "passphrase-file")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0 && !inPlace:
			return errors.New("name the backup's file; only --in-place finds one on the hosts")
		case slices.Contains(args, ""): // A script's unset variable must not choose another backup.
			return errors.New("BACKUP is empty")
		}
		return cobra.MaximumNArgs(1)(cmd, args)
	}
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if inPlace {
			cluster.openBundle = nil
			for _, name := range []string{"artifact", "base", "pubkey", "work-dir", "skip-push-images", "skip-install-addons", "allow-downgrade"} {
				if flags.Changed(name) {
					fmt.Fprintf(cmd.ErrOrStderr(), "note: --%s has no effect: --in-place uses no bundle\n", name)
				}
			}
		}
		return refuseEmpty("passphrase-file")(cmd, args)
	}
	cmd.RunE = cluster.runE(func(ctx context.Context) error {
		if o.Backup = flags.Arg(0); inPlace {
			return installer.RestoreInPlace(ctx, o)
		}
		return installer.Restore(ctx, o)
	})
	return cmd
}
