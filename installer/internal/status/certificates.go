package status

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kkbundle.dev/kkbundle/installer/internal/etcd"
	"kkbundle.dev/kkbundle/installer/internal/kubeapi"
	"kkbundle.dev/kkbundle/installer/internal/registrysvc"
	"kkbundle.dev/kkbundle/installer/internal/screen"
	"kkbundle.dev/kkbundle/installer/internal/site"
	"kkbundle.dev/kkbundle/internal/host"
)

// warningDays is how near to its end a certificate gets a warning. The renewal timer acts at the same point.
const warningDays = 30

// Certificate is one certificate on one host.
type Certificate struct {
	Host string `json:"host"`
	// Part is "kubernetes", "kubelet", "etcd" or "registry".
	Part      string    `json:"part"`
	File      string    `json:"file"`
	Authority bool      `json:"authority"`
	Expires   time.Time `json:"expires,omitzero"`
	// DaysLeft is by the host's clock, and negative once it has expired.
	DaysLeft int `json:"daysLeft"`
	Health
}

type place struct{ Part, Pattern string }

var places = []place{
	{"kubernetes", site.KubeDir + "/pki/*.crt"},
	{"kubernetes", kubeapi.AdminConf},
	{"kubernetes", site.KubeDir + "/super-admin.conf"},
	{"kubernetes", site.KubeDir + "/controller-manager.conf"},
	{"kubernetes", site.KubeDir + "/scheduler.conf"},
	{"kubelet", "/var/lib/kubelet/pki/kubelet-*-current.pem"},
	{"etcd", site.KubeDir + "/pki/etcd/*.crt"},
	{"etcd", etcd.CertDir + "/*"},
	{"registry", registrysvc.CertDir + "/*.pem"},
}

func certificates(ctx context.Context, s *site.Site) []Certificate {
	installed := slices.DeleteFunc(slices.Clone(s.Hosts), func(h *site.Host) bool { return h.Facts.State.Cluster == nil })
	return slices.Concat(each(ctx, installed, func(ctx context.Context, h *site.Host) []Certificate {
		found, err := certificatesProc.Call(ctx, h.Conn, places)
		if err != nil {
			found = []Certificate{{Health: healthOf(err)}}
		}
		for i := range found {
			found[i].Host = h.Name
		}
		return found
	})...)
}

// certificatesProc reads them on the host, since some share their file with a key.
var certificatesProc = host.NewProc("status.certificates", func(_ context.Context, places []place, _ io.Reader) ([]Certificate, error) {
	return readCertificates(places, time.Now()), nil
})

func readCertificates(places []place, now time.Time) (found []Certificate) {
	for _, place := range places {
		paths, _ := filepath.Glob(place.Pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err == nil && strings.HasSuffix(path, ".conf") {
				var credentials kubeapi.Credentials
				credentials, err = kubeapi.ParseKubeconfig(data)
				data = credentials.Cert
			}
			c := Certificate{Part: place.Part, File: path, Health: healthOf(err)}
			if cert := firstCertificate(data); cert != nil {
				c.judge(cert, now)
			} else if err == nil && strings.HasSuffix(path, ".crt") {
				c.worsen(Error, "it holds no certificate")
			} else if err == nil { // A key.
				continue
			}
			found = append(found, c)
		}
	}
	return found
}

func firstCertificate(data []byte) *x509.Certificate {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return cert
		}
	}
	return nil
}

func (c *Certificate) judge(cert *x509.Certificate, now time.Time) {
	c.Authority, c.Expires, c.DaysLeft = cert.IsCA, cert.NotAfter, int(math.Floor(cert.NotAfter.Sub(now).Hours()/24))
	switch {
	case c.DaysLeft < 0:
		c.worsen(Error, "it has expired")
	case now.Before(cert.NotBefore):
		c.worsen(Error, "it is not valid yet: the host's clock is behind")
	case c.DaysLeft < warningDays:
		c.worsen(Warning, "it expires within "+screen.Count(warningDays, "day"))
	}
}
