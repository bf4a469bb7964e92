package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/internal/progress"
)

func newDiffCommand() *cobra.Command {
	var asJSON bool
	var workDir string
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Show what changed between two bundles",
		Long: `Show the files, images and OS packages that were added (+), removed (-) or
changed (~), and how much a delta from OLD to NEW would carry.

Each argument is a bundle, a KubeKey artifact, or just a kkbundle.json. The
exit code is 0 whether or not they differ.`,
		Example: "  kkbundle diff march.tar.gz june.tar.gz",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			before, err := artifact.LoadInventory(args[0], workDir)
			if err != nil {
				return err
			}
			after, err := artifact.LoadInventory(args[1], workDir)
			if err != nil {
				return err
			}
			d := difference{artifact.Diff(before.Index(), after.Index()), after.SizeBeyond(before)}
			if asJSON {
				return writeIndented(cmd.OutOrStdout(), d)
			}
			return d.write(cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	addWorkDirFlag(cmd, &workDir)
	return cmd
}

type difference struct {
	Changes []artifact.Change `json:"changes"`
	NewSize int64             `json:"newSize"`
}

func (d difference) write(w io.Writer) error {
	if len(d.Changes) == 0 {
		_, err := fmt.Fprintln(w, "no differences")
		return err
	}
	var rows [][]string
	count := map[string]int{}
	for _, c := range d.Changes {
		sign, what := describeChange(c)
		rows = append(rows, []string{sign + " " + c.Type, c.Name, what})
		count[sign]++
	}
	_, err := fmt.Fprintf(w, "%s\n%d added, %d removed, %d changed; %s of new content\n",
		formatRows(rows), count["+"], count["-"], count["~"], progress.Size(d.NewSize))
	return err
}

func describeChange(c artifact.Change) (sign, what string) {
	label := func(e *artifact.Edition) string { return cmp.Or(e.Version, shortHash(e.Digest)) }
	switch {
	case c.Old == nil:
		return "+", label(c.New)
	case c.New == nil:
		return "-", label(c.Old)
	case c.Old.Version == c.New.Version:
		what = strings.TrimSpace(fmt.Sprintf("%s content %s -> %s", c.New.Version, shortHash(c.Old.Digest), shortHash(c.New.Digest)))
	default:
		what = label(c.Old) + " -> " + label(c.New)
	}
	if !slices.Equal(c.Old.Platforms, c.New.Platforms) {
		what += fmt.Sprintf(", platforms %s -> %s", shortPlatforms(c.Old.Platforms), shortPlatforms(c.New.Platforms))
	}
	return "~", what
}
