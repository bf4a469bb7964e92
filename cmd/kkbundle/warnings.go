package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func printWarnings[T any](cmd *cobra.Command, warnings []T) {
	for _, warning := range warnings {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: %v\n", warning)
	}
}
