package main

import (
	"os"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/installer"
)

// newAgentCommand is what an SSH session runs on a host.
func newAgentCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "agent",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return installer.Agent(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

// newTaskCommand is what the units and timers on a host run.
func newTaskCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "task NAME SETTINGS",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return installer.Task(cmd.Context(), args[0], args[1])
		},
	}
}

// helpOrPostRender is what kkbundle does with no arguments. That is how helm starts its post-renderer.
func helpOrPostRender(cmd *cobra.Command, _ []string) error {
	if settings := os.Getenv(installer.PostRenderVariable); settings != "" {
		return installer.PostRender(cmd.Context(), settings, cmd.InOrStdin(), cmd.OutOrStdout())
	}
	return cmd.Help()
}
