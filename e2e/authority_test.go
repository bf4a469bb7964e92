//go:build e2e

package e2e

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"kkbundle.dev/kkbundle/e2e/lab"
)

// authority is a certificate authority.
type authority struct {
	certificate *x509.Certificate
	key         crypto.PrivateKey
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return key
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func certificateTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, BasicConstraintsValid: true,
	}
}

// newAuthority makes the site's own authority, and gives the operator its ca.pem.
func newAuthority(t *testing.T) authority {
	t.Helper()
	key, template := newKey(t), certificateTemplate("site")
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	write(t, "ca.pem", encodePEM("CERTIFICATE", der))
	return authority{certificate, key}
}

// readKeyPair reads base.crt and base.key from a host.
func readKeyPair(t *testing.T, h *lab.Host, base string) tls.Certificate {
	t.Helper()
	pair, err := tls.X509KeyPair([]byte(h.Run("cat", base+".crt").Must(t)), []byte(h.Run("cat", base+".key").Must(t)))
	check(t, err)
	return pair
}

func (a authority) sign(t *testing.T, template *x509.Certificate, key crypto.PublicKey) string {
	t.Helper()
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key, a.key)
	check(t, err)
	return encodePEM("CERTIFICATE", der)
}

// issue returns a certificate and its key, for a client or for a server at the addresses.
func (a authority) issue(t *testing.T, name string, addresses ...net.IP) (certificate, key string) {
	t.Helper()
	private, template := newKey(t), certificateTemplate(name)
	template.IPAddresses = addresses
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	return a.sign(t, template, private.Public()), encodePEM("PRIVATE KEY", der)
}

// serveFrom gives a host ca.pem, server.pem and server-key.pem.
func (a authority) serveFrom(t *testing.T, h *lab.Host) {
	t.Helper()
	certificate, key := a.issue(t, h.Name, net.ParseIP(h.Address))
	for name, content := range map[string]string{"ca.pem": read(t, "ca.pem"), "server.pem": certificate, "server-key.pem": key} {
		check(t, h.WriteFile("/srv/site/"+name, content, 0o600))
	}
}
