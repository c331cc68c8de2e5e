package token_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol/token"
)

func newKey(t testing.TB) *rsa.PrivateKey {
	t.Helper()
	key, err := token.GenerateKey()
	require.NoError(t, err)
	return key
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// publicKeyOfSize needs no primes, since only its form is checked.
func publicKeyOfSize(bits, exponent int) []byte {
	modulus := new(big.Int).SetBit(big.NewInt(1), bits-1, 1)
	return token.EncodePublicKey(&rsa.PublicKey{N: modulus, E: exponent})
}

func asPeopleSaveIt(text string) map[string]string {
	return map[string]string{
		"clean":            text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"BOM":              "\xef\xbb\xbf" + text,
		"no final newline": strings.TrimSpace(text),
		"indented":         "\n  " + strings.ReplaceAll(text, "\n", " \n  "),
		"after a comment":  "# production\n" + text,
	}
}

func TestKeysParseInEveryEncoding(t *testing.T) {
	t.Parallel()
	key := newKey(t)
	require.Equal(t, 2048, key.N.BitLen())
	pkcs8, err := token.EncodePrivateKey(key)
	require.NoError(t, err)

	for _, text := range []string{string(pkcs8), pemOf("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))} {
		for form, saved := range asPeopleSaveIt(text) {
			parsed, err := token.ParsePrivateKey([]byte(saved))
			require.NoError(t, err, form)
			require.True(t, key.Equal(parsed), form)
		}
	}
	der, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	require.NoError(t, err)
	require.Equal(t, pemOf("PUBLIC KEY", der), string(token.EncodePublicKey(&key.PublicKey)))
	for _, text := range []string{pemOf("PUBLIC KEY", der), pemOf("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&key.PublicKey))} {
		for form, saved := range asPeopleSaveIt(text) {
			parsed, err := token.ParsePublicKey([]byte(saved))
			require.NoError(t, err, form)
			require.Equal(t, fmt.Sprintf("%x", sha256.Sum256(der)), token.Fingerprint(parsed), form)
		}
	}
}

func TestPublicKeySizes(t *testing.T) {
	t.Parallel()
	for _, bits := range []int{2048, 3072, 4096} {
		_, err := token.ParsePublicKey(publicKeyOfSize(bits, 65537))
		require.NoError(t, err)
	}
	for _, bits := range []int{1024, 2047, 4097, 16384} {
		_, err := token.ParsePublicKey(publicKeyOfSize(bits, 65537))
		require.EqualError(t, err, fmt.Sprintf("the RSA key has %d bits; it must have 2048 to 4096", bits))
	}
}

func TestUnusableKeysAreNamed(t *testing.T) {
	t.Parallel()
	edPublic, edPrivate, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	edPublicDER, err := x509.MarshalPKIXPublicKey(edPublic)
	require.NoError(t, err)
	edPrivateDER, err := x509.MarshalPKCS8PrivateKey(edPrivate)
	require.NoError(t, err)

	for text, want := range map[string]string{
		"":                                   "not PEM",
		"ssh-rsa AAAAB3NzaC1yc2E":            "not PEM",
		pemOf("PUBLIC KEY", []byte("junk")):  "parse the public key",
		pemOf("PUBLIC KEY", edPublicDER):     "not RSA",
		pemOf("PRIVATE KEY", edPrivateDER):   `"PRIVATE KEY", not a PUBLIC KEY`,
		string(publicKeyOfSize(2048, 1)):     "unusable exponent",
		string(publicKeyOfSize(2048, 65536)): "unusable exponent",
	} {
		_, err := token.ParsePublicKey([]byte(text))
		require.ErrorContains(t, err, want)
	}
	for text, want := range map[string]string{
		"junk":                               "not PEM",
		pemOf("PRIVATE KEY", []byte("junk")): "parse the private key",
		pemOf("PRIVATE KEY", edPrivateDER):   "not RSA",
		pemOf("PUBLIC KEY", edPublicDER):     `"PUBLIC KEY", not a PRIVATE KEY`,
	} {
		_, err := token.ParsePrivateKey([]byte(text))
		require.ErrorContains(t, err, want)
	}
}
