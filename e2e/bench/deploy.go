package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
	"kkbundle.dev/kkbundle/e2e/lab/upstream"
)

const (
	releases = 5
	// siteRegistry is on the operator's machine, since --kubeconfig pushes to a registry of the site's own.
	siteRegistry = lab.OperatorAddress + ":5443"
	kubeconfig   = "kubeconfig-lab"
)

// idleDeploy times a deploy that has nothing to do, beside what helm needs just to read the same releases.
func idleDeploy(ctx context.Context, b *bench) (err error) {
	s, err := b.openSite(ctx, io.Discard)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Down()) }()
	if err := s.installReleases(ctx); err != nil {
		return err
	}
	helm, err := b.programs.Binary(ctx, "helm")
	if err != nil {
		return err
	}
	reading := "helm list --all-namespaces"
	for i := range releases {
		reading += fmt.Sprintf(" && helm get manifest app%[1]d --namespace team%[1]d", i)
	}
	lastManifest := fmt.Sprintf("name: app%d", releases-1)
	local := strings.ReplaceAll(reading, "helm ", helm+" --kubeconfig "+kubeconfig+" ")
	took, err := b.race(ctx,
		s.timing("deploy --kubeconfig", "nothing to do", b.kkbundle, "deploy", "-a", "addons.tar.gz", "-f", "addons.yaml", "--kubeconfig", kubeconfig, "-y"),
		s.timing("helm", lastManifest, "sh", "-c", local),
		s.timing("deploy over SSH", "nothing to do", b.kkbundle, "deploy", "-a", s.bundle, "-f", "cluster.yaml", "-y"),
		s.timing("helm over SSH", lastManifest, "ssh", "-i", lab.Key, "-o", "StrictHostKeyChecking=accept-new", "-o", "UserKnownHostsFile="+lab.Path("known_hosts"),
			"root@"+s.Hosts[0].Address, reading))
	if err != nil {
		return err
	}
	b.record(
		share("deploy again, --kubeconfig", took[0].wall, "helm list and get", took[1].wall, 2),
		share("deploy again, over SSH", took[2].wall, "the same over ssh", took[3].wall, 2))
	return nil
}

// installReleases installs two hosts with the releases. It leaves addons.yaml and addons.tar.gz, which have only those.
func (s *site) installReleases(ctx context.Context) error {
	registry, err := s.Upstream.Binary(ctx, "docker-registry")
	if err != nil {
		return err
	}
	s.Start(lab.Command{Args: []string{registry, "serve", "/dev/stdin"}, Stdin: strings.NewReader(fmt.Sprintf(registryConfig, lab.Path("registry"), siteRegistry))})
	if _, err := s.Add(2); err != nil {
		return err
	}
	addons := fmt.Sprintf("  registry: {privateRegistry: %[1]q, auths: {%[1]q: {plainHTTP: true}}}\n  addons:\n", siteRegistry)
	for i := range releases {
		addons += fmt.Sprintf("    - {name: app%[1]d, namespace: team%[1]d, sources: {chart: {name: greeter, repo: %[2]q, values: [greeting=app%[1]d]}}}\n", i, upstream.ChartRepository)
	}
	for name, content := range map[string]string{
		"cluster.yaml": lab.ClusterFile(s.Hosts...) + addons,
		"addons.yaml":  "apiVersion: kubekey.kubesphere.io/v1alpha2\nkind: Cluster\nmetadata: {name: lab}\nspec:\n" + addons,
		"helm.yaml":    manifestHeader + "  components: {helm: v" + upstream.Helm + "}\n",
	} {
		if err := os.WriteFile(lab.Path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	if s.bundle, err = s.Bundle(upstream.Manifest{}, "cluster.yaml"); err != nil {
		return err
	}
	if err := s.Build("-m", "helm.yaml", "-f", "addons.yaml", "-o", "addons.tar.gz").Err(); err != nil {
		return err
	}
	_, err = s.install()
	return err
}

// timing runs a command on the operator's machine. Its output must hold want.
func (s *site) timing(name, want string, args ...string) contender {
	return contender{name, func(context.Context) (cost, error) {
		start := time.Now()
		result := s.Run(args...)
		took := cost{wall: time.Since(start)}
		if result.Err() == nil && !strings.Contains(result.Output(), want) {
			return took, fmt.Errorf("it did not print %q:\n%s", want, result.Output())
		}
		return took, result.Err()
	}}
}
