package main

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/registry"
)

func newRegistryCommand() *cobra.Command {
	var path string
	run := &cobra.Command{
		Use:   "run --config FILE",
		Short: "Run the embedded registry, as its systemd unit does",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := registry.LoadServiceConfig(path)
			if err != nil {
				return err
			}
			return registry.RunService(cmd.Context(), config, cmd.ErrOrStderr(), func(addr net.Addr) {
				fmt.Fprintf(cmd.ErrOrStderr(), "serving %s on https://%s\n", config.DataDir, addr)
			})
		},
	}
	run.Flags().StringVar(&path, "config", "", "the registry's configuration, as a JSON `FILE`")
	cobra.CheckErr(run.MarkFlagRequired("config"))
	group := newGroup("registry", "Work on the embedded registry", run)
	group.Hidden = true
	return group
}
