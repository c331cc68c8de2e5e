package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/appbahn/tunnel/protocol/token"
)

const (
	// IdleTimeout lets one connection last from heartbeat to heartbeat, so that an
	// ack needs no handshake. A platform that cannot afford that closes it.
	IdleTimeout    = 40 * time.Second
	connectTimeout = 15 * time.Second
	maxIdle        = 16
)

// pool is one generation of connections, under one set of trusted CAs.
type pool struct {
	transport *http.Transport
	caText    []byte
	roots     *x509.CertPool
	// replaced ends the calls that are in flight on these connections.
	replaced context.Context
	replace  context.CancelFunc
}

func (l *Link) newPool(caText []byte, roots *x509.CertPool) *pool {
	var http1 http.Protocols
	http1.SetHTTP1(true)
	p := &pool{caText: caText, roots: roots, transport: &http.Transport{
		Protocols:              &http1,
		Proxy:                  l.config.Proxy,
		OnProxyConnectResponse: checkConnect,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:    connectTimeout,
		TLSClientConfig: &tls.Config{
			RootCAs: roots, MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(2),
		},
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxIdle,
		IdleConnTimeout:     IdleTimeout,
	}}
	p.replaced, p.replace = context.WithCancel(context.Background())
	return p
}

// Reset abandons the pooled connections and the calls on them. When one
// socket has gone silent, so have the others that took the same path.
func (l *Link) Reset() {
	old := l.pool.Load()
	if l.pool.CompareAndSwap(old, l.newPool(old.caText, old.roots)) {
		old.replace()
		old.transport.CloseIdleConnections()
	}
}

// ReloadCA makes new connections trust what the CA file holds now. After an
// error they trust what it held before.
func (l *Link) ReloadCA() error {
	if l.config.CAFile == "" {
		return nil
	}
	text, err := os.ReadFile(l.config.CAFile)
	if err != nil {
		return fmt.Errorf("read the CA file (Config.CAFile): %w", err)
	}
	if old := l.pool.Load(); old.roots != nil && bytes.Equal(text, old.caText) {
		return nil
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM(token.NormalizePEM(decoded)) {
		return fmt.Errorf("the CA file %s (Config.CAFile) holds no PEM certificate", l.config.CAFile)
	}
	l.pool.Swap(l.newPool(text, roots)).transport.CloseIdleConnections()
	return nil
}

func checkConnect(_ context.Context, proxy *url.URL, _ *http.Request, reply *http.Response) error {
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	return &ProxyError{Host: proxy.Host, Status: reply.StatusCode}
}
