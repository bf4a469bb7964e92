package manifest

import (
	"os"
	"path/filepath"
	"strings"

	"kkbundle.dev/kkbundle/manifest/internal/yamlfile"
)

// APIVersion is the apiVersion of both kinds.
const APIVersion = "kubekey.kubesphere.io/v1alpha2"

// The two kinds of file.
const (
	KindManifest = "Manifest"
	KindCluster  = "Cluster"
)

// Metadata names a Manifest or a Cluster.
type Metadata struct {
	// The name. A Cluster's kubeconfig is saved under it.
	Name string `json:"name,omitzero"`
	// Accepted as in any Kubernetes object; it has no meaning here.
	Namespace string `json:"namespace,omitzero"`
	// Accepted as in any Kubernetes object; they have no meaning here.
	Labels map[string]string `json:"labels,omitzero"`
	// Accepted as in any Kubernetes object; they have no meaning here.
	Annotations map[string]string `json:"annotations,omitzero" check:"text"`
}

// Auth says how to reach one registry.
type Auth struct {
	// The user to log in as.
	Username string `json:"username,omitzero"`
	// The user's password or token.
	Password string `json:"password,omitzero" check:"secret"`
	// The environment variable that holds the password.
	PasswordEnv string `json:"passwordEnv,omitzero" check:"env"`
	// Accept any certificate. plainHTTP turns this on too.
	SkipTLSVerify bool `json:"skipTLSVerify,omitzero"`
	// Use HTTP instead of HTTPS.
	PlainHTTP bool `json:"plainHTTP,omitzero"`
	// A directory laid out as Docker's certs.d: *.crt are CAs, x.cert and x.key a client pair.
	CertsPath string `json:"certsPath,omitzero"`
	// A file with the registry's CA certificates.
	CAFile string `json:"caFile,omitzero"`
	// A file with a client certificate.
	CertFile string `json:"certFile,omitzero"`
	// A file with the client certificate's key.
	KeyFile string `json:"keyFile,omitzero"`
}

// Problem is an error or a warning about a file.
type Problem = yamlfile.Problem

// ClusterOptions says how much of a Cluster must be there.
type ClusterOptions struct {
	// Offsite accepts a file whose addresses and passwords were left out so that it could leave the site.
	Offsite bool
	// AddonsOnly accepts a file that has no hosts, as Offsite does.
	AddonsOnly bool
	// Plugins are the values that network.plugin may have. With none, the name is taken as written.
	Plugins []NetworkPlugin
}

// origin is the file that a value was read from.
type origin struct {
	path  string
	lines yamlfile.Lines
}

// Path returns the name of the file, as it was given to the loader.
func (o *origin) Path() string { return o.path }

// Has reports whether the file gives a field, such as "spec.etcd.dataDir", even if with no value.
func (o *origin) Has(field string) bool {
	_, ok := o.lines[field]
	return ok
}

// Line returns the line of a field, such as "spec.hosts[2].address". For a
// field that the file lacks, it returns that of the nearest one around it, or 0.
func (o *origin) Line(field string) int { return o.lines.Nearest(field) }

// Resolve returns where a local path that the file names is. A leading "~/" is
// the home directory. A relative path is taken from the file's directory or, as
// KubeKey does, from the current directory if it exists only there.
func (o *origin) Resolve(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	beside := filepath.Join(filepath.Dir(o.path), path)
	if _, err := os.Stat(beside); err != nil {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return beside
}
