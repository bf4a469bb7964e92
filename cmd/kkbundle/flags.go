package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/artifact"
	"kkbundle.dev/kkbundle/installer"
	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/manifest"
)

// bundleFlags are the flags of every command that reads a bundle.
type bundleFlags struct {
	path      string
	workDir   string
	publicKey string
	bases     []string
}

func addBundleFlags(cmd *cobra.Command) *bundleFlags {
	f := new(bundleFlags)
	cmd.Flags().StringVarP(&f.path, "artifact", "a", "bundle.tar.gz", "the bundle, its first part, or a KubeKey artifact, as a `FILE`")
	cmd.Flags().StringVar(&f.publicKey, "pubkey", "", "refuse a bundle that is not signed by this minisign `KEY`, given as a file or as text")
	cmd.Flags().StringArrayVar(&f.bases, "base", nil, "the `BUNDLE` that a delta was built against; repeat it for a chain of deltas")
	addWorkDirFlag(cmd, &f.workDir)
	return f
}

func addWorkDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "work-dir", "", "the `DIR` to gunzip a KubeKey artifact or a repacked bundle in (default $TMPDIR or /var/tmp)")
}

// refuseEmpty returns a PreRunE that keeps a script's unset variable from turning off what these flags ask for.
func refuseEmpty(names ...string) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		for _, name := range names {
			if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
				err = errors.Join(err, fault.Invalid.Errorf("--%s is empty", name))
			}
		}
		return err
	}
}

// open opens the bundle. The caller must close it.
func (f *bundleFlags) open(cmd *cobra.Command) (*artifact.Bundle, error) {
	if err := refuseEmpty("pubkey")(cmd, nil); err != nil {
		return nil, err
	}
	options := artifact.OpenOptions{WorkDir: f.workDir, PublicKey: f.publicKey, Bases: f.bases, Spooling: func(path, dir string) {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s cannot be read in place: gunzipping it in %s\n", path, dir)
	}}
	b, err := artifact.Open(f.path, options)
	if err == nil && len(f.bases) > 0 && b.Index().Base == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "note: --base has no effect: %s is not a delta\n", f.path)
	}
	return b, err
}

// clusterFlags are the flags of every command that works on hosts.
type clusterFlags struct {
	file       string
	local, yes bool
	options    *installer.Options
	// kubeconfig counts if its Path is given. addonsOnly accepts a file with no hosts even without.
	kubeconfig installer.Kubeconfig
	addonsOnly bool
	// openBundle is nil for an operation that needs no bundle.
	openBundle func(*cobra.Command) (*artifact.Bundle, error)
}

// addClusterFlags adds the flags for reaching the hosts. They, and runE, fill in o.
func addClusterFlags(cmd *cobra.Command, o *installer.Options) *clusterFlags {
	f := &clusterFlags{options: o}
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "filename", "f", "", "the Cluster `FILE`; without it, this machine is the cluster")
	flags.BoolVar(&f.local, "local", false, "this machine is the cluster, although a Cluster file lies in the current directory")
	flags.StringVar(&o.KnownHosts, "known-hosts", "", "the `FILE` of SSH host keys (default ~/.ssh/known_hosts)")
	flags.IntVar(&o.Parallel, "parallel", 0, "work on at most `N` hosts at once (default all)")
	cmd.MarkFlagsMutuallyExclusive("filename", "local")
	return f
}

// addPlanFlags adds those of a command that changes the hosts.
func addPlanFlags(cmd *cobra.Command, o *installer.Options) *clusterFlags {
	f := addClusterFlags(cmd, o)
	flags := cmd.Flags()
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask before making changes")
	flags.BoolVar(&o.DryRun, "dry-run", false, "show the checks and the plan, and change nothing")
	flags.BoolVar(&o.JSON, "json", false, "write the checks and the plan as JSON")
	flags.StringSliceVar(&o.IgnoreChecks, "ignore-check", nil, "go on although the check `NAME` fails; may be repeated")
	flags.StringVar(&o.LogFile, "log-file", "", "append the whole log to `FILE` (default kkbundle-<cluster name>.log; none in a dry run)")
	return f
}

// addInstallFlags adds those of a command that changes the hosts from a bundle.
func addInstallFlags(cmd *cobra.Command, o *installer.Options) *clusterFlags {
	f := addPlanFlags(cmd, o)
	f.openBundle = addBundleFlags(cmd).open
	return f
}

// addKubeconfig adds the flags for reaching a cluster without its hosts.
func (f *clusterFlags) addKubeconfig(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.kubeconfig.Path, "kubeconfig", "", "reach the cluster by this `FILE`, with no SSH")
	cmd.Flags().StringVar(&f.kubeconfig.Context, "context", "", "with --kubeconfig, the context `NAME` (default: its current one)")
	cmd.MarkFlagsMutuallyExclusive("kubeconfig", "local")
	cmd.PreRunE = refuseEmpty("kubeconfig", "context")
}

func addKubeconfigFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "kubeconfig-out", "", "write the administrator's kubeconfig to `FILE` (default kubeconfig-<cluster name>)")
}

func addDowngradeFlag(cmd *cobra.Command, allow *bool) {
	cmd.Flags().BoolVar(allow, "allow-downgrade", false, "let an addon's chart replace a release of a later version")
}

// load reads the Cluster file, and completes the options.
func (f *clusterFlags) load(cmd *cobra.Command) error {
	o := f.options
	o.Stdout = cmd.OutOrStdout()
	o.Stderr = cmd.ErrOrStderr()
	name := "local"
	direct := f.kubeconfig.Path != ""
	if direct {
		o.Kubeconfig = &f.kubeconfig
	}
	switch {
	case f.kubeconfig.Context != "" && !direct:
		return fault.Invalid.Errorf("--context needs --kubeconfig")
	case o.Parallel < 0:
		return fault.Invalid.Errorf("--parallel must not be negative")
	case f.file != "":
		cluster, warnings, err := manifest.LoadCluster(f.file, manifest.ClusterOptions{Offsite: direct, AddonsOnly: f.addonsOnly, Plugins: catalog.PluginChoices()})
		printWarnings(cmd, warnings)
		if err != nil {
			return err
		}
		o.File = cluster
		name = cluster.Metadata.Name
	case cmd.Flags().Changed("filename"): // A script's unset variable must not turn this machine into a cluster.
		return fault.Invalid.Errorf("-f is empty")
	case !f.local && !direct:
		if found := clusterFileHere(); found != "" {
			return fault.Invalid.Errorf("%s is a Cluster file: give -f %[1]s to use it, or --local to mean this machine", found)
		}
	}
	if o.LogFile == "" && !o.DryRun && cmd.Flags().Lookup("log-file") != nil {
		o.LogFile = "kkbundle-" + name + ".log"
	}
	if !f.yes {
		o.Confirm = func() error { return confirm(cmd.Context(), cmd.InOrStdin(), o.Stderr) }
	}
	o.Prompt = secretPrompt(cmd)
	return checkRunOutputs(cmd, name, o.LogFile)
}

// runE returns a command's action: it completes the options and calls operate, during which the bundle stays open.
func (f *clusterFlags) runE(operate func(context.Context) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		if err := f.load(cmd); err != nil {
			return err
		}
		if f.openBundle != nil {
			if f.options.Bundle, err = f.openBundle(cmd); err != nil {
				return err
			}
			defer f.options.Bundle.Close()
		}
		return operate(cmd.Context())
	}
}

// clusterFileHere returns a Cluster file of the current directory, valid or not, or "".
func clusterFileHere() string {
	names, _ := filepath.Glob("*.y*ml")
	for _, name := range names {
		if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > 4<<20 {
			continue
		}
		if data, err := os.ReadFile(name); err == nil && hasKind(data, manifest.KindCluster) {
			return name
		}
	}
	return ""
}

func confirm(ctx context.Context, in io.Reader, out io.Writer) error {
	fmt.Fprint(out, "make these changes? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n')
		answers <- line
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(out)
	case answer := <-answers:
		if answer == "" {
			fmt.Fprintln(out)
			return fault.Invalid.Errorf("there is nobody to ask, so nothing was changed: give -y to go ahead")
		}
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
			return nil
		}
	}
	return fault.Invalid.Errorf("declined; nothing was changed")
}

// loadOffsiteCluster reads a Cluster file for a command that reaches no host, and so needs no address or password.
func loadOffsiteCluster(cmd *cobra.Command, path string) (*manifest.Cluster, error) {
	cluster, warnings, err := manifest.LoadCluster(path, manifest.ClusterOptions{Offsite: true, Plugins: catalog.PluginChoices()})
	printWarnings(cmd, warnings)
	return cluster, err
}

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
