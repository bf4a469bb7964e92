package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// kubeconfig is the file: https://kubernetes.io/docs/reference/config-api/kubeconfig.v1/
type kubeconfig struct {
	CurrentContext string       `yaml:"current-context"`
	Clusters       []namedEntry `yaml:"clusters"`
	Users          []namedEntry `yaml:"users"`
	Contexts       []namedEntry `yaml:"contexts"`
}

// namedEntry is an element of any of a kubeconfig's three lists.
type namedEntry struct {
	Name    string       `yaml:"name"`
	Cluster clusterEntry `yaml:"cluster"`
	User    userEntry    `yaml:"user"`
	Context struct {
		Cluster   string `yaml:"cluster"`
		User      string `yaml:"user"`
		Namespace string `yaml:"namespace"`
	} `yaml:"context"`

	// dir is the directory of its file, which relative paths start from.
	dir string
}

type clusterEntry struct {
	URL        string `yaml:"server"`
	ServerName string `yaml:"tls-server-name"`
	Insecure   bool   `yaml:"insecure-skip-tls-verify"`
	CAFile     string `yaml:"certificate-authority"`
	CAData     string `yaml:"certificate-authority-data"`
	Proxy      string `yaml:"proxy-url"`
}

type userEntry struct {
	CertFile     string      `yaml:"client-certificate"`
	CertData     string      `yaml:"client-certificate-data"`
	KeyFile      string      `yaml:"client-key"`
	KeyData      string      `yaml:"client-key-data"`
	Token        string      `yaml:"token"`
	TokenFile    string      `yaml:"tokenFile"`
	Username     string      `yaml:"username"`
	Password     string      `yaml:"password"`
	Exec         *execPlugin `yaml:"exec"`
	AuthProvider *struct{}   `yaml:"auth-provider"`
}

type execPlugin struct {
	APIVersion string   `yaml:"apiVersion"`
	Command    string   `yaml:"command"`
	Args       []string `yaml:"args"`
	Env        []struct {
		Name  string `yaml:"name"`
		Value string `yaml:"value"`
	} `yaml:"env"`
}

func parseKubeconfig(data []byte) (file kubeconfig, _ error) {
	if yaml.Unmarshal(data, &file) != nil { // The parser's message may quote a credential.
		return file, errors.New("not a kubeconfig")
	}
	return file, nil
}

// Credentials are the PEM parts of a kubeconfig as kubeadm writes it.
type Credentials struct{ CA, Cert, Key []byte }

// ParseKubeconfig reads the first cluster and user of a kubeconfig whose certificates are inline.
func ParseKubeconfig(data []byte) (Credentials, error) {
	file, err := parseKubeconfig(data)
	if err != nil || len(file.Clusters) == 0 || len(file.Users) == 0 {
		return Credentials{}, errors.New("not a kubeconfig with a cluster and a user")
	}
	cluster := file.Clusters[0]
	user := file.Users[0]
	ca, caErr := cluster.load(cluster.Cluster.CAData, "")
	cert, certErr := user.load(user.User.CertData, "")
	key, keyErr := user.load(user.User.KeyData, "")
	return Credentials{ca, cert, key}, errors.Join(caErr, certErr, keyErr)
}

// TLS returns the configuration of a client with these credentials.
func (c Credentials) TLS() (*tls.Config, error) {
	pair, err := tls.X509KeyPair(c.Cert, c.Key)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.CA)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, err
}

// readKubeconfigs merges files as kubectl does: the first to give a name wins.
func readKubeconfigs(paths []string) (kubeconfig, error) {
	var merged kubeconfig
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return merged, err
		}
		file, err := parseKubeconfig(data)
		if err != nil {
			return merged, fmt.Errorf("%s is %w", path, err)
		}
		for _, list := range [][]namedEntry{file.Clusters, file.Users} {
			for i := range list {
				list[i].dir = filepath.Dir(path)
			}
		}
		merged = kubeconfig{
			CurrentContext: cmp.Or(merged.CurrentContext, file.CurrentContext),
			Clusters:       append(merged.Clusters, file.Clusters...),
			Users:          append(merged.Users, file.Users...),
			Contexts:       append(merged.Contexts, file.Contexts...),
		}
	}
	return merged, nil
}

func findEntry(list []namedEntry, what, name string) (namedEntry, error) {
	if i := slices.IndexFunc(list, func(e namedEntry) bool { return e.Name == name }); i >= 0 {
		return list[i], nil
	}
	return namedEntry{}, fmt.Errorf("it has no %s named %q", what, name)
}

// endpoint returns the API server of a context.
func (k kubeconfig) endpoint(ctx context.Context, name string, stderr io.Writer) (*endpoint, error) {
	if name == "" {
		return nil, errors.New("it has no current-context; name one with --context")
	}
	chosen, err := findEntry(k.Contexts, "context", name)
	if err != nil {
		return nil, err
	}
	cluster, err := findEntry(k.Clusters, "cluster", chosen.Context.Cluster)
	if err != nil {
		return nil, err
	}
	base, err := url.Parse(cluster.Cluster.URL)
	if err != nil || base.Host == "" {
		return nil, fmt.Errorf("the server of the cluster %q is not a URL", cluster.Name)
	}
	transport, err := cluster.transport()
	if err != nil {
		return nil, err
	}
	e := &endpoint{url: strings.TrimSuffix(cluster.Cluster.URL, "/"), http: transport, timeout: time.Minute}
	// As with kubectl, credentials are never sent over plain HTTP.
	if chosen.Context.User == "" || base.Scheme != "https" {
		return e, nil
	}
	user, err := findEntry(k.Users, "user", chosen.Context.User)
	if err != nil {
		return nil, err
	}
	e.authorization, transport.TLSClientConfig.Certificates, err = user.credentials(ctx, stderr)
	return e, err
}

func (e namedEntry) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(e.dir, name)
}

// load returns what a kubeconfig gives inline, in base64, or else as a file.
func (e namedEntry) load(data, file string) ([]byte, error) {
	if data == "" && file != "" {
		return os.ReadFile(e.path(file))
	}
	decoded, err := base64.StdEncoding.DecodeString(data)
	if err != nil {
		return nil, fmt.Errorf("a certificate or key of %q is not base64", e.Name)
	}
	return decoded, nil
}

func (e namedEntry) transport() (*http.Transport, error) {
	s := e.Cluster
	t := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{ServerName: s.ServerName, InsecureSkipVerify: s.Insecure}}
	if s.Proxy != "" {
		proxy, err := url.Parse(s.Proxy)
		if err != nil {
			return nil, fmt.Errorf("the proxy-url of the cluster %q is not a URL", e.Name)
		}
		t.Proxy = http.ProxyURL(proxy)
	}
	ca, err := e.load(s.CAData, s.CAFile)
	if err != nil || len(ca) == 0 {
		return t, err
	}
	t.TLSClientConfig.RootCAs = x509.NewCertPool()
	if !t.TLSClientConfig.RootCAs.AppendCertsFromPEM(ca) {
		return nil, fmt.Errorf("the CA of the cluster %q is not a PEM certificate", e.Name)
	}
	return t, nil
}

func (e namedEntry) credentials(ctx context.Context, stderr io.Writer) (authorization string, certificates []tls.Certificate, err error) {
	u := e.User
	if u.AuthProvider != nil {
		return "", nil, fmt.Errorf("the user %q has an auth-provider, which is not supported; use a certificate, a token or an exec plugin", e.Name)
	}
	cert, certErr := e.load(u.CertData, u.CertFile)
	key, keyErr := e.load(u.KeyData, u.KeyFile)
	token, tokenErr := e.load("", u.TokenFile)
	if err := errors.Join(certErr, keyErr, tokenErr); err != nil {
		return "", nil, err
	}
	bearer := cmp.Or(strings.TrimSpace(string(token)), u.Token)
	if u.Exec != nil && bearer == "" && len(cert) == 0 {
		status, err := e.runPlugin(ctx, stderr)
		if err != nil {
			return "", nil, fmt.Errorf("the credential plugin %s: %w", u.Exec.Command, err)
		}
		bearer = status.Token
		cert = []byte(status.ClientCertificateData)
		key = []byte(status.ClientKeyData)
	}
	if len(cert) > 0 {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return "", nil, fmt.Errorf("the client certificate of the user %q: %w", e.Name, err)
		}
		certificates = append(certificates, pair)
	}
	switch {
	case bearer != "":
		authorization = "Bearer " + bearer
	case u.Username != "":
		authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(u.Username+":"+u.Password))
	}
	return authorization, certificates, nil
}

type pluginStatus struct{ Token, ClientCertificateData, ClientKeyData string }

// runPlugin follows https://kubernetes.io/docs/reference/access-authn-authz/authentication/#client-go-credential-plugins
func (e namedEntry) runPlugin(ctx context.Context, stderr io.Writer) (pluginStatus, error) {
	p := e.User.Exec
	command := p.Command
	if filepath.Base(command) != command {
		command, _ = filepath.Abs(e.path(command))
	}
	cmd := exec.CommandContext(ctx, command, p.Args...)
	cmd.Stderr = stderr
	cmd.Env = append(os.Environ(), fmt.Sprintf(`KUBERNETES_EXEC_INFO={"apiVersion":%q,"kind":"ExecCredential","spec":{"interactive":false}}`, p.APIVersion))
	for _, v := range p.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	out, err := cmd.Output()
	var credential struct{ Status pluginStatus }
	if err == nil && json.Unmarshal(out, &credential) != nil {
		err = errors.New("its output is not an ExecCredential")
	}
	return credential.Status, err
}
