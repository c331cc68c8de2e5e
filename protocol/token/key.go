// Package token makes and reads the operator's RSA keys, and mints and
// verifies its RS256 tokens. It is the only importer of jwx.
package token

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

const (
	minKeyBits = 2048
	maxKeyBits = 4096
)

// GenerateKey returns a new RSA-2048 key.
func GenerateKey() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, minKeyBits) }

// EncodePrivateKey returns the key as PKCS#8 PEM.
func EncodePrivateKey(key *rsa.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode the private key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// EncodePublicKey returns the key as PKIX PEM.
func EncodePublicKey(key *rsa.PublicKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: pkixDER(key)})
}

// Fingerprint returns the lower-case hex SHA-256 of the key's PKIX DER.
func Fingerprint(key *rsa.PublicKey) string {
	sum := sha256.Sum256(pkixDER(key))
	return hex.EncodeToString(sum[:])
}

func pkixDER(key *rsa.PublicKey) []byte {
	der, _ := x509.MarshalPKIXPublicKey(key) // Fails only for other types of key.
	return der
}

// ParsePublicKey reads RSA of 2048 to 4096 bits from PKIX or PKCS#1 PEM, with
// any line ends.
func ParsePublicKey(text []byte) (*rsa.PublicKey, error) {
	key, err := parseKey(text, "public", x509.ParsePKIXPublicKey, x509.ParsePKCS1PublicKey)
	if err != nil {
		return nil, err
	}
	return key, checkKey(key)
}

// ParsePrivateKey reads RSA of 2048 to 4096 bits from PKCS#8 or PKCS#1 PEM,
// with any line ends.
func ParsePrivateKey(text []byte) (*rsa.PrivateKey, error) {
	key, err := parseKey(text, "private", x509.ParsePKCS8PrivateKey, x509.ParsePKCS1PrivateKey)
	if err != nil {
		return nil, err
	}
	return key, checkKey(&key.PublicKey)
}

// NormalizePEM returns UTF-8 text with the line ends, indentation and byte order
// marks that editors, YAML and cat leave in PEM made plain. encoding/pem finds
// no block in such text, and stored keys and CA files have always been read so.
func NormalizePEM(text []byte) []byte {
	text = bytes.ReplaceAll(text, []byte("-----BEGIN"), []byte("\n-----BEGIN"))
	lines := bytes.FieldsFunc(text, func(r rune) bool { return r == '\r' || r == '\n' || r == '\ufeff' })
	for i, line := range lines {
		lines[i] = bytes.TrimSpace(line)
	}
	return bytes.Join(lines, []byte("\n"))
}

// parseKey reads the first PEM block as the public or the private half of an RSA
// key. The block's type says whether it is in the form for any algorithm, or in PKCS #1.
func parseKey[K rsa.PublicKey | rsa.PrivateKey](text []byte, half string, parseAny func([]byte) (any, error), parsePKCS1 func([]byte) (*K, error)) (*K, error) {
	block, _ := pem.Decode(NormalizePEM(text))
	if block == nil {
		return nil, errors.New("the key is not PEM")
	}
	var parsed any
	var err error
	switch blockType := strings.ToUpper(half) + " KEY"; block.Type {
	case blockType:
		parsed, err = parseAny(block.Bytes)
	case "RSA " + blockType:
		parsed, err = parsePKCS1(block.Bytes)
	default:
		return nil, fmt.Errorf("the PEM block is a %.40q, not a %s", block.Type, blockType)
	}
	if err != nil {
		return nil, fmt.Errorf("parse the %s key: %w", half, err)
	}
	key, ok := parsed.(*K)
	if !ok {
		return nil, fmt.Errorf("the %s key is not RSA", half)
	}
	return key, nil
}

func checkKey(key *rsa.PublicKey) error {
	if bits := key.N.BitLen(); bits < minKeyBits || bits > maxKeyBits {
		return fmt.Errorf("the RSA key has %d bits; it must have %d to %d", bits, minKeyBits, maxKeyBits)
	}
	if key.E < 3 || key.E%2 == 0 || key.N.Bit(0) == 0 {
		return errors.New("the RSA key has an unusable exponent or modulus")
	}
	return nil
}
