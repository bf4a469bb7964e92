package main

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/schemas"
)

func newSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema manifest|cluster",
		Short: "Print a file's JSON Schema, for editors",
		Long: `Print the JSON Schema of a Manifest or a Cluster file.

With it, an editor completes keys, shows their meaning and marks wrong values,
with no network. Save it beside the file, and make this the file's first line:

  # yaml-language-server: $schema=cluster.schema.json`,
		Example:   "  kkbundle schema cluster > cluster.schema.json",
		Args:      cobra.ExactArgs(1),
		ValidArgs: []string{"manifest", "cluster"},
		RunE: func(cmd *cobra.Command, args []string) error {
			text, ok := map[string]string{"manifest": schemas.Manifest, "cluster": schemas.Cluster}[strings.ToLower(args[0])]
			if !ok {
				return fault.Invalid.Errorf("there is no schema %q; ask for manifest or cluster", args[0])
			}
			_, err := io.WriteString(cmd.OutOrStdout(), text)
			return err
		},
	}
}
