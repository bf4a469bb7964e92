package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/internal/fault"
)

// run executes one command line and returns the exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	// Whatever fails before a command's own code starts is a mistake in the command line.
	started := false
	markStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintf(stderr, "kkbundle: %v\n", err)
	if !started {
		fmt.Fprintf(stderr, "see '%s --help'\n", cmd.CommandPath())
		return int(fault.Invalid)
	}
	return int(fault.KindOf(err))
}

func markStart(cmd *cobra.Command, started *bool) {
	if action := cmd.RunE; action != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return action(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		markStart(sub, started)
	}
}

// newGroup returns a command that only holds others.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	group.AddCommand(commands...)
	return group
}

type registration struct {
	parent string
	build  func() *cobra.Command
}

var registrations []registration

// register adds a command below a group, such as "artifact images", or below the root for "".
func register(parent string, build func() *cobra.Command) {
	registrations = append(registrations, registration{parent, build})
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "kkbundle",
		Short:         "Carry Kubernetes across an air gap",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newVersionCommand(),
		newGroup("create", "Write a starting Manifest or Cluster file"),
		newGroup("delete", "Remove what kkbundle installed"),
		newGroup("init", "Prepare the registry or the operating systems alone"),
		newGroup("artifact", "KubeKey's spellings of build and push", newGroup("images", "Work on a bundle's images")),
	)
	for _, r := range registrations {
		parent, _, _ := root.Find(strings.Fields(r.parent))
		parent.AddCommand(r.build())
	}
	return root
}
