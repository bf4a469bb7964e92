package registry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"kkbundle.dev/kkbundle/internal/fault"
	"kkbundle.dev/kkbundle/manifest"
	"kkbundle.dev/kkbundle/registry/internal/client"
	"kkbundle.dev/kkbundle/registry/internal/sources"
)

// Destination is a registry to push to.
type Destination struct {
	Naming
	// Without a Username, the credentials that Docker or Podman saved are used, unless Embedded is set.
	Username, Password string
	// CA, ClientCert and ClientKey are in PEM. The system's CAs are trusted too.
	CA, ClientCert, ClientKey []byte
	// PlainHTTP allows HTTP without TLS, which is otherwise for loopback only.
	PlainHTTP, SkipTLSVerify bool
	// Embedded marks kkbundle's own registry. It is also recognised by its answers.
	Embedded bool
	// Dial replaces this machine's network, if it is set.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Warnings is what DestinationFor could not act on.
	Warnings []string

	// anonymous keeps all credentials back.
	anonymous bool
}

// DestinationFor returns a registry, which is the Cluster's own if the name is empty, with what the Cluster's
// auths and insecureRegistries say of it. For the embedded registry the caller adds the CA and the credentials.
func DestinationFor(c *manifest.Cluster, registry string) (Destination, error) {
	d := Destination{Naming: NamingFor(c, registry), Embedded: registry == "" && c.HasEmbeddedRegistry()}
	auth := sources.AuthFor(c.Spec.Registry.Auths, d.Registry)
	d.Username = auth.Username
	d.Password = auth.Password
	if d.Embedded {
		return d, nil
	}
	insecure := slices.ContainsFunc(c.Spec.Registry.InsecureRegistries, func(entry string) bool {
		return strings.TrimRight(strings.TrimPrefix(strings.TrimPrefix(entry, "http://"), "https://"), "/") == d.Host()
	})
	d.PlainHTTP = auth.PlainHTTP || insecure
	d.SkipTLSVerify = auth.SkipTLSVerify || d.PlainHTTP
	config, err := sources.TLSFor(auth, c.Resolve, func(text string) { d.Warnings = append(d.Warnings, text) })
	if err != nil {
		return d, fault.Invalid.Errorf("%s:%d: certificates for %s: %w", c.Path(), c.Line("spec.registry.auths"), d.Host(), err)
	}
	d.CA = config.CA
	d.ClientCert = config.Cert
	d.ClientKey = config.Key
	return d, nil
}

// TrustFile adds the CAs in a PEM file to CA.
func (d *Destination) TrustFile(path string) error {
	config := client.TLS{CA: d.CA}
	err := config.AddFiles(path, "", "")
	d.CA = config.CA
	return fault.Invalid.Wrap(err)
}

// Probe checks that a registry can be reached, is trusted and accepts the credentials.
// It changes nothing. Its error names the cause and the fix.
func Probe(ctx context.Context, d Destination) error {
	if err := d.check(); err != nil {
		return err
	}
	t, err := connect(ctx, d, func(string) {})
	if err == nil {
		t.Close()
	}
	return err
}

func (d Destination) check() error {
	if _, err := sources.CleanPrefix(d.Registry); err != nil {
		return fault.Invalid.Errorf("the registry is not HOST[:PORT][/PATH]: %w", err)
	}
	return nil
}

// target is a connection to a Destination.
type target struct {
	*client.Client
	embedded bool
	// authenticated means that the registry has accepted the credentials, so that a denial is for want of rights.
	authenticated bool
}

// attempts is how often a request is tried. The pauses between them add up to 25 seconds, enough for a registry to restart.
const attempts = 8

func connect(ctx context.Context, d Destination, warn func(string)) (*target, error) {
	config := client.TLS{CA: d.CA, Cert: d.ClientCert, Key: d.ClientKey, SkipVerify: d.SkipTLSVerify}
	if !d.Embedded {
		if err := sources.AddSystemCerts(&config, d.Host()); err != nil {
			return nil, fault.Invalid.Errorf("certificates for %s: %w", d.Host(), err)
		}
	}
	c, err := client.New(client.Options{
		Host: d.Host(), TLS: config, PlainHTTP: d.PlainHTTP, Dial: d.Dial,
		Credentials: func(repository string) client.Credential {
			if d.anonymous {
				return client.Credential{}
			}
			if d.Username != "" || d.Embedded {
				return client.Credential{Username: d.Username, Password: d.Password}
			}
			return sources.StoredCredentials(d.Host(), repository, warn)
		},
	})
	if err != nil {
		return nil, fault.Invalid.Wrap(err)
	}
	t := &target{Client: c}
	// A registry that is not there at the start is more often misspelt than restarting.
	err = c.Retry(ctx, 3, func(ctx context.Context, _ func()) (err error) {
		t.embedded, err = c.Ping(ctx)
		return err
	})
	t.embedded = t.embedded || d.Embedded
	t.authenticated = err == nil && c.WasChallenged() && c.HasCredentials("")
	// Harbor and others refuse an anonymous ping, yet serve their public projects.
	mayBePublic := !c.UsesPassword() && !c.HasCredentials("")
	needsNoCredentials := mayBePublic || d.anonymous
	anonymous := client.IsDenied(err) && needsNoCredentials
	if err == nil || anonymous {
		return t, nil
	}
	c.Close()
	switch {
	case client.IsNotFound(err):
		return nil, fmt.Errorf("%w; no registry answers there: check the host and the port", err)
	case client.IsDenied(err) && c.HasCredentials(""):
		return nil, fmt.Errorf("%w; %s", err, checkCredentials)
	}
	return nil, t.explain(err)
}

// retry repeats a short request while it fails in a way that may pass.
func (t *target) retry(ctx context.Context, request func(context.Context) error) error {
	return t.Retry(ctx, attempts, func(ctx context.Context, _ func()) error { return request(ctx) })
}

const checkCredentials = "the credentials were refused: check the user name and the password"

func (t *target) refusesCredentials(err error) bool {
	return !t.authenticated && t.HasCredentials("") && t.RefusesCredentials(err)
}

// isRefusal reports whether an answer concerns one image or repository alone.
func (t *target) isRefusal(err error) bool {
	return client.IsRefusal(err) && !t.refusesCredentials(err)
}

// explain adds the likely fix to an error.
func (t *target) explain(err error) error {
	_, network := errors.AsType[*client.NetworkError](err)
	var fix string
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case client.IsUntrusted(err):
		fix = "give the registry's CA with --ca-file, or with certsPath in registry.auths, and use a name that its certificate has"
	case client.IsPlainServer(err):
		fix = "if the registry has no TLS, use --plain-http, or plainHTTP in registry.auths"
	case client.IsDenied(err) && !t.HasCredentials(""):
		fix = "give credentials with --username and --password-stdin, or in registry.auths"
	case t.refusesCredentials(err):
		fix = checkCredentials
	case client.IsDenied(err):
		fix = "have this user given the right to push there, and to create the repository or replace the tag"
	case client.IsNotFound(err):
		fix = "create the project or repository that the name begins with, or correct the registry's path"
	case client.Status(err) == http.StatusMethodNotAllowed:
		fix = "push to a repository that takes uploads, not to a proxy, a group or one that is read-only"
	case slices.Contains([]int{http.StatusBadRequest, http.StatusConflict, http.StatusPreconditionFailed, http.StatusUnsupportedMediaType}, client.Status(err)):
		fix = "check the registry's rules on replacing tags, on quotas and on OCI's media types"
	case client.Status(err) == http.StatusRequestEntityTooLarge:
		fix = "raise the limit on a request's size in the proxy before the registry"
	case client.Status(err) == http.StatusInsufficientStorage:
		fix = "make room and run this again: what has arrived is kept"
	case client.Status(err) >= http.StatusInternalServerError:
		fix = "see the registry's log and free space, then run this again: what has arrived is kept"
	case network:
		fix = "check that the registry is running and can be reached"
	default:
		return err
	}
	return fmt.Errorf("%w; %s", err, fix)
}
