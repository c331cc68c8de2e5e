package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// PlatformHost is a name that no DNS knows, and that [NewCertificate] covers.
const PlatformHost = "platform.test"

// Certificate is a server's, with the private CA that issued it, all as PEM.
type Certificate struct {
	CA, Cert, Key string
}

// NewCertificate makes a CA of that name, and with it a certificate for
// loopback and [PlatformHost].
func NewCertificate(t testing.TB, issuer string) Certificate {
	t.Helper()
	caKey, serverKey := newKey(t), newKey(t)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: issuer}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: PlatformHost}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{PlatformHost, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	sign := func(template *x509.Certificate, key *ecdsa.PrivateKey) string {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), caKey)
		require.NoError(t, err)
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(serverKey)
	require.NoError(t, err)
	return Certificate{
		CA: sign(ca, caKey), Cert: sign(server, serverKey),
		Key: string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
}

// PlatformEnv holds the settings that make a platform serve the certificate.
func (c Certificate) PlatformEnv(t testing.TB) Env {
	return Env{"PLATFORM_TLS_CERT_FILE": WriteFile(t, "tls.crt", c.Cert), "PLATFORM_TLS_KEY_FILE": WriteFile(t, "tls.key", c.Key)}
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return key
}
