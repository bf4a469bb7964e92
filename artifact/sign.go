package artifact

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"aead.dev/minisign"

	"kkbundle.dev/kkbundle/internal/fault"
)

// The comments of a signature are fixed, where minisign would record the time, so that signing is reproducible.
const (
	untrustedComment = "signature of a kkbundle index"
	trustedComment   = "file:kkbundle.json\thashed"
)

const maxKeyFileSize = 4 << 10

// PrivateKey signs bundles. Its files are minisign's.
type PrivateKey struct{ key minisign.PrivateKey }

// GenerateKey returns a new key.
func GenerateKey() (*PrivateKey, error) {
	_, key, err := minisign.GenerateKey(rand.Reader)
	return &PrivateKey{key}, err
}

// LoadPrivateKey reads a secret key file. It calls password only if the key is encrypted.
func LoadPrivateKey(path string, password func() (string, error)) (*PrivateKey, error) {
	data, err := readKeyFile(path)
	if err != nil {
		return nil, fault.Invalid.Errorf("cannot read the signing key: %w", err)
	}
	k := new(PrivateKey)
	if !minisign.IsEncrypted(data) {
		if k.key.UnmarshalText(data) == nil {
			return k, nil
		}
		if new(minisign.PublicKey).UnmarshalText(data) == nil {
			return nil, fault.Invalid.Errorf("%s is a public key: signing needs the secret one", path)
		}
		return nil, fault.Invalid.Errorf("%s is not a minisign secret key: make one with kkbundle keygen", path)
	}
	if password == nil {
		return nil, fault.Invalid.Errorf("%s is encrypted, and there is no password", path)
	}
	secret, err := password()
	if err != nil {
		return nil, fault.Invalid.Errorf("%s is encrypted: %w", path, err)
	}
	if k.key, err = minisign.DecryptKey(secret, data); err != nil {
		return nil, fault.Invalid.Errorf("cannot decrypt %s: the password is wrong, or the file is damaged", path)
	}
	return k, nil
}

// ID returns the key's id as minisign prints it.
func (k *PrivateKey) ID() string { return keyID(k.key.ID()) }

// Files returns the contents of the secret key file, encrypted unless password is "", and of the public one.
func (k *PrivateKey) Files(password string) (secret, public []byte, err error) {
	if password == "" {
		secret, err = k.key.MarshalText()
	} else {
		secret, err = minisign.EncryptKey(password, k.key)
	}
	if err != nil {
		return nil, nil, err
	}
	publicKey, _ := k.key.Public().(minisign.PublicKey) // It has no other type.
	public, err = publicKey.MarshalText()
	return append(secret, '\n'), append(public, '\n'), err
}

func (k *PrivateKey) sign(index []byte) []byte {
	// Signing through a Reader gives the prehashed form, which is minisign's default.
	r := minisign.NewReader(bytes.NewReader(index))
	_, _ = io.Copy(io.Discard, r) // Reading from memory cannot fail.
	return append(bytes.TrimSpace(r.SignWithComments(k.key, trustedComment, untrustedComment)), '\n')
}

func keyID(id uint64) string { return fmt.Sprintf("%016X", id) }

func readKeyFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxKeyFileSize))
	return bytes.TrimSpace(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))), err
}

// loadPublicKey takes the key itself, as minisign's -P does, or the path of its file.
func loadPublicKey(keyOrPath string) (*minisign.PublicKey, error) {
	key := new(minisign.PublicKey)
	if key.UnmarshalText([]byte(keyOrPath)) == nil {
		return key, nil
	}
	data, err := readKeyFile(keyOrPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Invalid.Errorf("%.80s is neither a file nor a minisign public key", keyOrPath)
	} else if err != nil {
		return nil, fault.Invalid.Errorf("cannot read the public key: %w", err)
	}
	if key.UnmarshalText(data) != nil {
		return nil, fault.Invalid.Errorf("%s is not a minisign public key: give the .pub file", keyOrPath)
	}
	return key, nil
}

// Signature says who signed a bundle.
type Signature struct {
	// KeyID is the id of the key that the signature claims to be from. It is "" if there is none.
	KeyID string
	// Verified is true if Open was given that key. Otherwise KeyID proves nothing.
	Verified bool
}

// checkSignature checks an index's signature, which may be nil, against a key, which may be nil too.
func checkSignature(key *minisign.PublicKey, index, signature []byte) (Signature, error) {
	if signature == nil {
		if key != nil {
			return Signature{}, fault.Damaged.Errorf("it is not signed, and a signature from key %s is required", keyID(key.ID()))
		}
		return Signature{}, nil
	}
	var s minisign.Signature
	if err := s.UnmarshalText(signature); err != nil {
		return Signature{}, fault.Damaged.Errorf("its signature cannot be read: %w", err)
	}
	switch {
	case key == nil:
	case s.KeyID != key.ID():
		return Signature{}, fault.Damaged.Errorf("it is signed with key %s, not with %s", keyID(s.KeyID), keyID(key.ID()))
	case !minisign.Verify(*key, index, signature):
		return Signature{}, fault.Damaged.Errorf("its signature is bad: the bundle was altered after key %s signed it", keyID(key.ID()))
	}
	return Signature{KeyID: keyID(s.KeyID), Verified: key != nil}, nil
}
