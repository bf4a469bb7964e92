package pki

import (
	"bytes"
	"crypto/x509"
	"testing"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(v T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func TestEnsureReissuesOnlyWhenItMust(t *testing.T) {
	ca, other := must[*CA](t)(NewCA("ours")), must[*CA](t)(NewCA("theirs"))
	first := must[Pair](t)(ca.Ensure(Pair{}, "a", "a.example", "10.0.0.1"))

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.Cert)
	if _, err := must[*x509.Certificate](t)(Parse(first.Cert)).Verify(x509.VerifyOptions{Roots: roots, DNSName: "10.0.0.1"}); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		ca   *CA
		have Pair
		host string
		kept bool
	}{
		"covered":    {ca, first, "a.example", true},
		"a new name": {ca, first, "b.example", false},
		"another CA": {other, first, "a.example", false},
		"a torn key": {ca, Pair{Cert: first.Cert, Key: ca.Key}, "a.example", false},
	} {
		got := must[Pair](t)(c.ca.Ensure(c.have, "a", c.host))
		if kept := bytes.Equal(got.Cert, first.Cert); kept != c.kept {
			t.Errorf("%s: kept is %v", name, kept)
		}
	}
	if _, err := LoadCA(first); err == nil {
		t.Error("a leaf was loaded as an authority")
	}
}
