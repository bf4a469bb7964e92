// Package registrysvc runs the embedded registry as a service, and seeds whichever registry the cluster uses.
package registrysvc

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"net"
	"strings"

	"kkbundle.dev/kkbundle/installer/internal/converge"
	"kkbundle.dev/kkbundle/installer/internal/pki"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/installer/internal/state"
	"kkbundle.dev/kkbundle/registry"
)

// The registry's files on its hosts.
const (
	Unit           = "registry.service"
	CertDir        = "/etc/ssl/registry/ssl"
	CAFile         = CertDir + "/ca.pem"
	caKeyFile      = CertDir + "/ca-key.pem"
	unitFile       = site.UnitDir + "/" + Unit
	configFile     = "/etc/kubekey/registry/config.yaml"
	credentialFile = "/etc/kubekey/registry/credential" //nolint:gosec // A path, not a secret.
)

//go:embed registry.service
var unitText []byte

// Service is a registry that kkbundle runs.
type Service struct {
	*site.Site
	ca *pki.CA
}

// Load reads the registry's CA and its credential from its hosts, or makes them
// in memory for the first step to write, and puts them into the site's Destination.
func Load(ctx context.Context, s *site.Site) (*Service, error) {
	service := &Service{Site: s}
	if s.Registry.Kind == site.Existing {
		return service, nil
	}
	var user, password string
	for _, h := range s.Registry.Hosts {
		files, err := converge.Read(ctx, h.Conn, CAFile, caKeyFile, credentialFile)
		if err != nil {
			return nil, err
		}
		if service.ca == nil && h.Facts.State.Owns(CAFile) && h.Facts.State.Owns(caKeyFile) {
			service.ca, _ = pki.LoadCA(pki.Pair{Cert: files[CAFile], Key: files[caKeyFile]}) // Half of one is of no use: a new one replaces it.
		}
		if password == "" {
			user, password, _ = strings.Cut(strings.TrimSuffix(string(files[credentialFile]), "\n"), ":")
		}
	}
	if service.ca == nil { // A backup need not have one.
		service.ca, _ = pki.LoadCA(pki.Pair{Cert: s.Salvaged[CAFile], Key: s.Salvaged[caKeyFile]})
	}
	if password == "" {
		user, password, _ = strings.Cut(strings.TrimSuffix(string(s.Salvaged[credentialFile]), "\n"), ":")
	}
	if service.ca == nil {
		var err error
		if service.ca, err = pki.NewCA("kkbundle registry CA"); err != nil {
			return nil, err
		}
	}
	d := &s.Registry.Destination
	if d.PlainHTTP {
		s.Notef("plainHTTP has no effect for %s: a registry that kkbundle installs always uses TLS", s.Registry.Address())
	}
	d.CA, d.PlainHTTP, d.Embedded = service.ca.Cert, false, s.Registry.Kind == site.Embedded
	d.Username, d.Password = cmp.Or(d.Username, user, "admin"), cmp.Or(d.Password, password, rand.Text())
	return service, nil
}

// CertFiles returns the paths of the server's certificate and key.
func CertFiles(s *site.Site) (cert, key string) {
	name, _ := s.Registry.HostPort()
	return CertDir + "/" + name + ".pem", CertDir + "/" + name + "-key.pem"
}

// Secrets returns the files that hold the registry's CA, its certificate and its credential on one of its hosts.
func (r *Service) Secrets(ctx context.Context, h *site.Host, restart ...string) ([]converge.File, error) {
	certFile, keyFile := CertFiles(r.Site)
	have, err := converge.Read(ctx, h.Conn, certFile, keyFile)
	if err != nil {
		return nil, err
	}
	name, _ := r.Registry.HostPort()
	pair, err := r.ca.Ensure(pki.Pair{Cert: have[certFile], Key: have[keyFile]}, name, append(r.Registry.DNSNames(), name, h.IP().String())...)
	d := r.Registry.Destination
	return []converge.File{
		{Path: caKeyFile, Content: r.ca.Key, Mode: 0o600},
		{Path: CAFile, Content: r.ca.Cert},
		{Path: keyFile, Content: pair.Key, Mode: 0o600, Restart: restart},
		{Path: certFile, Content: pair.Cert, Restart: restart},
		{Path: credentialFile, Content: []byte(d.Username + ":" + d.Password + "\n"), Mode: 0o600},
	}, err
}

// Embedded describes the embedded registry on one of its hosts.
func (r *Service) Embedded(ctx context.Context, h *site.Host) (converge.Set, error) {
	files, err := r.Secrets(ctx, h, Unit)
	_, port := r.Registry.HostPort()
	config := registry.ServiceConfig{
		Listen: net.JoinHostPort("", port), DataDir: r.Spec.Registry.RegistryDataDir,
		PushUser: r.Registry.Destination.Username, PushPasswordSHA256: registry.HashPassword(r.Registry.Destination.Password),
	}
	config.CertFile, config.KeyFile = CertFiles(r.Site)
	return converge.Set{
		Part: state.PartRegistry,
		Dirs: []converge.Dir{{Path: config.DataDir, Only: []string{"docker"}, Precious: true}},
		Files: append(files,
			converge.File{Path: configFile, Content: site.JSON(config), Mode: 0o600, Restart: []string{Unit}},
			converge.File{Path: unitFile, Content: unitText, Restart: []string{Unit}}),
		Units: []converge.Unit{{Name: Unit}},
	}, err
}
