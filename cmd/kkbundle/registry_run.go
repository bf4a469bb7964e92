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
		Use:    "run --config FILE",
		Short:  "Run the embedded registry, as its systemd unit does",
		Args:   cobra.NoArgs,
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := registry.LoadServiceConfig(path)
			if err != nil {
				return err
			}
			return registry.RunService(cmd.Context(), config, cmd.ErrOrStderr(), func(addr net.Addr) {
				fmt.Fprintf(cmd.ErrOrStderr(), "serving on https://%s\n", addr)
			})
		},
	}
	run.Flags().StringVar(&path, "config", "", "the registry's configuration, as a JSON `FILE`")
	cobra.CheckErr(run.MarkFlagRequired("config"))
	return newGroup("registry", "Look after the embedded registry", newRegistryPruneCommand(), run)
}
