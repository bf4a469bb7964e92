package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// idleFlag is a KubeKey flag that has no meaning here.
type idleFlag struct {
	name, shorthand string
	takesValue      bool
	why             string
}

// acceptKubeKeyFlags lets cmd take the given flags, and those that every
// KubeKey command has, with a note for each one that is used.
func acceptKubeKeyFlags(cmd *cobra.Command, flags ...idleFlag) *cobra.Command {
	flags = append(flags,
		idleFlag{name: "debug", why: "errors always carry their cause"},
		idleFlag{name: "yes", shorthand: "y", why: "this command asks nothing"},
		idleFlag{name: "ignore-err", why: "a failure is always reported in the exit code"},
		idleFlag{name: "namespace", takesValue: true, why: "kkbundle keeps nothing in a namespace of its own"},
		idleFlag{name: "download-cmd", takesValue: true, why: "only build downloads, by itself; see its --mirror and the proxy variables"},
	)
	var added []idleFlag
	for _, f := range flags {
		if cmd.Flags().Lookup(f.name) != nil {
			continue
		}
		if f.takesValue {
			cmd.Flags().StringP(f.name, f.shorthand, "", f.why)
		} else {
			cmd.Flags().BoolP(f.name, f.shorthand, false, f.why)
		}
		cmd.Flags().Lookup(f.name).Hidden = true
		added = append(added, f)
	}
	action := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, f := range added {
			if cmd.Flags().Changed(f.name) {
				fmt.Fprintf(cmd.ErrOrStderr(), "note: --%s has no effect: %s\n", f.name, f.why)
			}
		}
		return action(cmd, args)
	}
	return cmd
}
