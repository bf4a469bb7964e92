package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"kkbundle.dev/kkbundle/internal/catalog"
	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/internal/progress"
	"kkbundle.dev/kkbundle/manifest"
)

func newValidateCommand() *cobra.Command {
	var asJSON bool
	options := manifest.ClusterOptions{Plugins: catalog.PluginChoices()}
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a Manifest or Cluster file",
		Long: `Check a Manifest or Cluster file, with no network and no SSH.

Every error and warning is given at once, with its line. The file is judged by
itself: a key, values file or environment variable that it names and this
machine lacks is only a warning. The exit code is 2 if there is an error.`,
		Example: `  kkbundle validate cluster.yaml
  kkbundle validate manifest.yaml --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			verdict := manifest.Validate(args[0], options)
			if asJSON {
				if err := writeVerdictJSON(cmd.OutOrStdout(), verdict); err != nil {
					return err
				}
			} else {
				writeVerdict(cmd, args[0], verdict)
			}
			if n := len(verdict.Errors); n > 0 {
				return fault.Invalid.Errorf("%s is not valid: %s", args[0], progress.Count(n, "error"))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	cmd.Flags().BoolVar(&options.Offsite, "offsite", false, "accept a Cluster whose addresses and passwords were left out, as build -f and verify -f do")
	return cmd
}

func writeVerdict(cmd *cobra.Command, path string, v manifest.Verdict) {
	printWarnings(cmd, v.Warnings)
	for _, p := range v.Errors {
		fmt.Fprintf(cmd.ErrOrStderr(), "error: %s\n", p)
	}
	if len(v.Errors) > 0 {
		return
	}
	if v.Manifest != nil {
		images := progress.Count(len(v.Manifest.Spec.Images), "image")
		if n := len(v.Manifest.Spec.ImageArchives); n > 0 {
			images += " and " + progress.Count(n, "image archive")
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s: a valid Manifest with %s\n", path, images)
	}
	if v.Cluster != nil && v.Cluster.AddonsOnly {
		fmt.Fprintf(cmd.OutOrStdout(), "%s: a valid Cluster with no hosts and %s, for deploy\n", path, progress.Count(len(v.Cluster.Spec.Addons), "addon"))
	} else if v.Cluster != nil {
		fmt.Fprintf(cmd.OutOrStdout(), "%s: a valid Cluster with %s\n", path, progress.Count(len(v.Cluster.Spec.Hosts), "host"))
	}
}

// verdictJSON is a contract with scripts. Its lists are empty, never null.
type verdictJSON struct {
	Kind              string             `json:"kind"`
	Valid             bool               `json:"valid"`
	Errors            []manifest.Problem `json:"errors"`
	Warnings          []manifest.Problem `json:"warnings"`
	Images            []string           `json:"images,omitzero"`
	Hosts             []verdictHost      `json:"hosts,omitzero"`
	KubernetesVersion *string            `json:"kubernetesVersion,omitzero"`
}

type verdictHost struct {
	Name            string          `json:"name"`
	Address         string          `json:"address"`
	InternalAddress string          `json:"internalAddress"`
	Port            int             `json:"port,omitzero"`
	Roles           []manifest.Role `json:"roles"`
}

func writeVerdictJSON(w io.Writer, v manifest.Verdict) error {
	out := verdictJSON{
		Kind:     v.Kind,
		Valid:    len(v.Errors) == 0,
		Errors:   append([]manifest.Problem{}, v.Errors...),
		Warnings: append([]manifest.Problem{}, v.Warnings...),
	}
	if v.Kind == manifest.KindManifest || v.Manifest != nil {
		out.Images = []string{}
	}
	if v.Kind == manifest.KindCluster || v.Cluster != nil {
		out.Hosts = []verdictHost{}
		out.KubernetesVersion = new("")
	}
	if v.Manifest != nil {
		out.Images = append(out.Images, v.Manifest.Spec.Images...)
	}
	if v.Cluster != nil {
		out.KubernetesVersion = &v.Cluster.Spec.Kubernetes.Version
		for _, h := range v.Cluster.Spec.Hosts {
			out.Hosts = append(out.Hosts, verdictHost{h.Name, h.Address, h.InternalAddress, h.Port, append([]manifest.Role{}, h.Roles...)})
		}
	}
	return writeIndented(w, out)
}
