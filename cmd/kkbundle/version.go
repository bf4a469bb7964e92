package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/internal/buildinfo"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version and the commit",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "kkbundle %s (commit %s, %s/%s)\n",
				buildinfo.Version, buildinfo.Commit(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
