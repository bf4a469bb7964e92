package rpm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
)

// VerifyFile checks that an RPM file is signed as a whole, calling verify with the signed bytes and their signature.
func VerifyFile(r io.Reader, verify func(data io.Reader, signature []byte) error) error {
	s, err := readStart(r)
	if err != nil {
		return fmt.Errorf("it is not an RPM file: %w", err)
	}
	if whole := s.signatures.value(tagPGP, tagGPG); whole != nil {
		return verify(io.MultiReader(bytes.NewReader(s.main.raw), r), whole)
	}
	signature := s.signatures.value(tagRSA, tagDSA)
	if signature == nil {
		return errors.New("it is not signed")
	}
	if err := verify(bytes.NewReader(s.main.raw), signature); err != nil {
		return err
	}
	payload := sha256.New()
	if _, err := io.Copy(payload, r); err != nil {
		return err
	}
	if fmt.Sprintf("%x", payload.Sum(nil)) != string(s.main.value(tagPayloadDigest)) {
		return errors.New("its content is not what its signed header describes")
	}
	return nil
}
