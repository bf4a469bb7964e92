package repotest

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// Signer is an archive's signing key.
type Signer struct {
	t      testing.TB
	Entity *openpgp.Entity
	// Config makes the key and each signature.
	Config *packet.Config
}

// NewSigner makes an RSA key, dated 2020. A lifetime of zero means for ever.
func NewSigner(t testing.TB, lifetime time.Duration) *Signer {
	t.Helper()
	config := &packet.Config{RSABits: 2048, KeyLifetimeSecs: uint32(lifetime.Seconds()), Time: func() time.Time { return time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC) }}
	entity, err := openpgp.NewEntity("Test", "", "test@example.com", config)
	Must(t, err)
	return &Signer{t, entity, config}
}

// Fingerprint returns the key's fingerprint.
func (s *Signer) Fingerprint() string { return fmt.Sprintf("%X", s.Entity.PrimaryKey.Fingerprint) }

func (s *Signer) text(write func(io.Writer) error) string {
	var b bytes.Buffer
	Must(s.t, write(&b))
	return b.String()
}

// Public returns the armoured public key.
func (s *Signer) Public() string {
	return s.text(func(w io.Writer) error {
		armoured, err := armor.Encode(w, openpgp.PublicKeyType, nil)
		Must(s.t, err)
		Must(s.t, s.Entity.Serialize(armoured))
		return armoured.Close()
	}) + "\n"
}

// Private returns the secret key, for gpg.
func (s *Signer) Private() string {
	return s.text(func(w io.Writer) error { return s.Entity.SerializePrivateWithoutSigning(w, s.Config) })
}

// Detached returns an armoured signature.
func (s *Signer) Detached(data string) string {
	return s.text(func(w io.Writer) error {
		return openpgp.ArmoredDetachSign(w, s.Entity, bytes.NewBufferString(data), s.Config)
	}) + "\n"
}

// Clearsigned returns the text with its signature.
func (s *Signer) Clearsigned(text string) string {
	return s.text(func(w io.Writer) error {
		signed, err := clearsign.Encode(w, s.Entity.PrivateKey, s.Config)
		Must(s.t, err)
		_, err = io.WriteString(signed, text)
		Must(s.t, err)
		return signed.Close()
	}) + "\n"
}
