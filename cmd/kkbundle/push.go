package main

import (
	"context"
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
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/registry"
)

type pushFlags struct {
	bundle                                  *bundleFlags
	imagesDir, to, clusterFile              string
	username, caFile, knownHosts            string
	passwordStdin, plainHTTP, skipTLSVerify bool
	options                                 registry.PushOptions
}

func newPushCommand() *cobra.Command {
	f := new(pushFlags)
	cmd := &cobra.Command{
		Use:   "push -a BUNDLE (--to HOST[:PORT][/PATH] | -f CLUSTER)",
		Short: "Copy a bundle's images into a registry",
		Long: `Copy a bundle's images into a registry, straight from the file.

docker.io/calico/cni:v1 becomes HOST/calico/cni:v1, and a name with no namespace,
such as registry.k8s.io/pause, becomes HOST/library/pause. With -f, the Cluster's
privateRegistry, auths, namespaceOverride and namespaceRewrite apply, and flags win over them.
A registry that kkbundle runs on the Cluster's hosts is reached over SSH.

Only what the registry lacks is sent, so a push can always be run again. Nothing is
changed if two images would share a name, if a tag would lose a platform, or if a
delta needs a layer that the registry lacks. Harbor's missing projects are created.`,
		Example: `  kkbundle push -a bundle.tar.gz --to 127.0.0.1:5000
  kkbundle push --to harbor.example.com/k8s --ca-file ca.crt --username ci --password-stdin <password.txt
  kkbundle push -a bundle.tar.gz -f cluster.yaml`,
		Args:    cobra.NoArgs,
		PreRunE: refuseEmpty("to", "filename"),
		RunE:    f.run,
	}
	f.bundle = addBundleFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.to, "to", "", "the `REGISTRY`, as HOST[:PORT][/PATH]")
	flags.StringVarP(&f.clusterFile, "filename", "f", "", "push to the registry of this Cluster `FILE`")
	flags.StringVar(&f.imagesDir, "images-dir", "", "push an unpacked images `DIR` instead of a bundle")
	flags.StringVar(&f.username, "username", "", "the `USER` to log in as (default: what docker login or podman login saved)")
	flags.BoolVar(&f.passwordStdin, "password-stdin", false, "read the user's password from standard input")
	flags.StringVar(&f.caFile, "ca-file", "", "also trust the CAs in this PEM `FILE`")
	flags.BoolVar(&f.plainHTTP, "plain-http", false, "allow HTTP without TLS, which loopback addresses always may use")
	flags.BoolVar(&f.skipTLSVerify, "skip-tls-verify", false, "accept any certificate")
	flags.StringVar(&f.knownHosts, "known-hosts", "", "the `FILE` of SSH host keys (default ~/.ssh/known_hosts)")
	flags.BoolVar(&f.options.DryRun, "dry-run", false, "make the checks and show what would be pushed, and change nothing")
	flags.BoolVar(&f.options.Overwrite, "overwrite", false, "replace a tag even if that drops a platform from it")
	flags.BoolVar(&f.options.PublicProjects, "public-projects", false, "let anyone pull from the Harbor projects that are created")
	flags.IntVar(&f.options.Parallel, "parallel", registry.DefaultParallel, "have at most `N` requests under way")
	cmd.MarkFlagsOneRequired("to", "filename")
	cmd.MarkFlagsRequiredTogether("username", "password-stdin")
	// An unpacked directory has no signature and no base.
	for _, other := range []string{"artifact", "pubkey", "base"} {
		cmd.MarkFlagsMutuallyExclusive("images-dir", other)
	}
	return acceptKubeKeyFlags(cmd, idleFlag{name: "image-transport", takesValue: true, why: "images always go to a registry"})
}

func (f *pushFlags) run(cmd *cobra.Command, _ []string) error {
	if f.options.Parallel < 1 {
		return fault.Invalid.Errorf("--parallel must be at least 1")
	}
	var cluster *manifest.Cluster
	if f.clusterFile != "" {
		var warnings []manifest.Problem
		var err error
		cluster, warnings, err = manifest.LoadCluster(f.clusterFile, manifest.ClusterOptions{Offsite: true, Plugins: catalog.PluginChoices()})
		if err == nil && f.to == "" && cluster.InstallsRegistry() {
			return f.runOverSSH(cmd)
		}
		printWarnings(cmd, warnings)
		if err != nil {
			return err
		}
	}
	if cmd.Flags().Changed("known-hosts") {
		fmt.Fprintln(cmd.ErrOrStderr(), "note: --known-hosts has no effect: this registry is reached without SSH")
	}
	destination, err := f.destination(cmd, cluster)
	if err != nil {
		return err
	}
	b, err := f.open(cmd)
	if err != nil {
		return err
	}
	defer b.Close()
	f.options.Progress = progress.New(cmd.ErrOrStderr())
	result, err := registry.Push(cmd.Context(), b, destination, f.options)
	f.options.Progress.Close()
	if result != nil {
		printPushResult(cmd.OutOrStdout(), result, f.options.DryRun)
		if cluster != nil && f.to == "" {
			fmt.Fprintln(cmd.ErrOrStderr(), "note: pods must use the names listed here: a push does not make this registry a mirror of the images' original ones")
		}
	}
	return err
}

// runOverSSH fills a registry that kkbundle runs on the Cluster's hosts, where its CA and credentials are kept.
func (f *pushFlags) runOverSSH(cmd *cobra.Command) error {
	var idle []string
	for _, name := range []string{"username", "ca-file", "plain-http", "skip-tls-verify", "overwrite", "public-projects", "parallel"} {
		if cmd.Flags().Changed(name) {
			idle = append(idle, "--"+name)
		}
	}
	if len(idle) > 0 {
		return fault.Invalid.Errorf("the registry of %s runs on its hosts and is filled over SSH, which has no use for %s; to reach a registry directly, name it with --to",
			f.clusterFile, strings.Join(idle, ", "))
	}
	o := installer.Options{KnownHosts: f.knownHosts, DryRun: f.options.DryRun}
	hosts := clusterFlags{file: f.clusterFile, yes: true, options: &o, openBundle: f.open}
	return hosts.runE(func(ctx context.Context) error { return installer.PushImages(ctx, o) })(cmd, nil)
}

func (f *pushFlags) open(cmd *cobra.Command) (*artifact.Bundle, error) {
	if f.imagesDir != "" {
		return artifact.OpenLayout(f.imagesDir)
	}
	// With neither flag, KubeKey pushes what it has unpacked.
	if changed := cmd.Flags().Changed; cmd.Parent().Name() == "images" && !changed("artifact") && !changed("pubkey") && !changed("base") {
		unpacked := filepath.Join("kubekey", "images")
		_, bundleErr := os.Stat(f.bundle.path)
		if _, err := os.Stat(unpacked); err == nil && bundleErr != nil {
			return artifact.OpenLayout(unpacked)
		}
	}
	return f.bundle.open(cmd)
}

func (f *pushFlags) destination(cmd *cobra.Command, cluster *manifest.Cluster) (d registry.Destination, err error) {
	to, plain := strings.CutPrefix(f.to, "http://")
	d.Registry = strings.TrimPrefix(to, "https://")
	if cluster != nil {
		if d, err = registry.DestinationFor(cluster, d.Registry); err != nil {
			return d, err
		}
	}
	printWarnings(cmd, d.Warnings)
	d.PlainHTTP = d.PlainHTTP || plain || f.plainHTTP
	d.SkipTLSVerify = d.SkipTLSVerify || f.skipTLSVerify
	if f.caFile != "" {
		if err := d.TrustFile(f.caFile); err != nil {
			return d, fmt.Errorf("--ca-file: %w", err)
		}
	}
	if f.passwordStdin {
		password, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 64<<10))
		if err != nil {
			return d, fmt.Errorf("reading the password: %w", err)
		}
		d.Username = f.username
		d.Password = strings.TrimRight(string(password), "\r\n")
		if d.Username == "" || d.Password == "" {
			return d, fault.Invalid.Errorf("--username, and the password on standard input, must not be empty")
		}
	}
	return d, nil
}

func printPushResult(w io.Writer, result *registry.PushResult, dryRun bool) {
	created := "created"
	pushed := "pushed "
	if dryRun {
		created = "missing"
		pushed = "missing"
	}
	for _, project := range result.Projects {
		fmt.Fprintf(w, "%s  Harbor project %s\n", created, project)
	}
	present := 0
	for _, image := range result.Images {
		state := pushed
		if image.Present {
			state = "present"
			present++
		}
		fmt.Fprintf(w, "%s  %s\n", state, image.Target)
	}
	if dryRun {
		fmt.Fprintf(w, "images: %d to push, %d already present; nothing was changed\n", len(result.Images)-present, present)
		return
	}
	fmt.Fprintf(w, "images: %d pushed, %d already present; blobs: %d sent (%s), %d mounted\n",
		len(result.Images)-present, present, result.BlobsSent, progress.Size(result.BytesSent), result.BlobsMounted)
}
