package ui

import (
	"os"

	"go.yaml.in/yaml/v4"

	"kkbundle.dev/kkbundle/internal/catalog/kubeyaml"
	"kkbundle.dev/kkbundle/manifest"
)

// secretsOf returns the secrets in a Cluster file and in the values files that it names.
func secretsOf(c *manifest.Cluster) (secrets []string) {
	for _, h := range c.Spec.Hosts {
		secrets = append(secrets, h.Password, h.SudoPassword, h.Passphrase, h.PrivateKey)
	}
	for _, auth := range c.Spec.Registry.Auths {
		secrets = append(secrets, auth.Password)
	}
	if s3 := c.Spec.Registry.S3; s3 != nil {
		secrets = append(secrets, s3.AccessKey, s3.SecretKey)
	}
	// A file that cannot be read or parsed reaches no host, and the step that needs it says so.
	document := func(text []byte) {
		var tree any
		if yaml.Unmarshal(text, &tree) == nil {
			secrets = append(secrets, kubeyaml.SecretValues("", tree)...)
		}
	}
	for _, addon := range c.Spec.Addons {
		chart := addon.Sources.Chart
		if chart.ValuesFile != "" {
			file, _ := os.ReadFile(c.Resolve(chart.ValuesFile))
			document(file)
		}
		assigned, _ := kubeyaml.ChartValues(nil, chart.Values)
		document(assigned)
		secrets = append(secrets, kubeyaml.SecretValues("", addon.Sources.YAML.Values)...)
	}
	if c.KubeSphere != nil {
		document([]byte(c.KubeSphere.Document))
	}
	return secrets
}
