package admission

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// clockSkew is how far behind ours the API server's clock may be.
const clockSkew = 24 * time.Hour

// certificates are self-signed, and each leader makes its own. The key never
// leaves the process, so there is no Secret to guard or to share.
type certificates struct {
	host    string
	ttl     time.Duration
	current atomic.Pointer[tls.Certificate]
	// next is served one round after it was published, when every API server trusts it.
	next          *tls.Certificate
	nextPublished bool
}

// serving returns the certificate for a handshake.
func (c *certificates) serving(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := c.current.Load(); current != nil {
		return current, nil
	}
	return nil, errors.New("the certificate is not made yet")
}

// renew takes one step towards a fresh certificate, and publishes those to be trusted.
func (c *certificates) renew(now time.Time, publish func(bundle []byte) error) error {
	if c.nextPublished {
		c.current.Store(c.next)
		c.next, c.nextPublished = nil, false
		// Handshakes with the old one may be under way: the next round withdraws it.
		return nil
	}
	if current := c.current.Load(); current == nil || c.next == nil && current.Leaf.NotAfter.Sub(now) < c.ttl/2 {
		fresh, err := selfSign(c.host, now.Add(-clockSkew), now.Add(c.ttl))
		if err != nil {
			return fmt.Errorf("make the webhook's certificate: %w", err)
		}
		if !c.current.CompareAndSwap(nil, fresh) {
			c.next = fresh
		}
	}
	var bundle []byte
	for _, trusted := range []*tls.Certificate{c.current.Load(), c.next} {
		if trusted != nil {
			bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: trusted.Leaf.Raw})...)
		}
	}
	err := publish(bundle)
	c.nextPublished = c.next != nil && err == nil
	return err
}

func selfSign(host string, notBefore, notAfter time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "appbahn-operator"},
		NotBefore:   notBefore,
		NotAfter:    notAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
