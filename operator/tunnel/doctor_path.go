package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
)

// checkDNS resolves the first hop. Behind a proxy, the proxy resolves the rest.
func (d *doctor) checkDNS(ctx context.Context) []Finding {
	base := d.api.link.Base()
	host, setting := base.Hostname(), "the platform's URL"
	proxy, err := d.api.link.Proxy()
	if err != nil {
		// The error may quote the password.
		return []Finding{failed("proxy", errors.New("the proxy setting cannot be used"), "Set HTTPS_PROXY to http://[user:password@]host:port.")}
	}
	if proxy != nil {
		host, setting = proxy.Hostname(), "HTTPS_PROXY"
	}
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return []Finding{failed("DNS", err, "Check the host in "+setting+", and that this network's DNS knows it.")}
	}
	return []Finding{passed("DNS", "%s is %s", host, strings.Join(addresses, ", "))}
}

// checkPath makes one call with no token, and reports how far it got.
func (d *doctor) checkPath(ctx context.Context) []Finding {
	var handshake atomic.Pointer[tls.ConnectionState]
	var dialled, handshaking, connected atomic.Bool
	d.api.link.Reset()
	err := d.api.post(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		ConnectDone:       func(_, _ string, err error) { dialled.CompareAndSwap(false, err == nil) },
		TLSHandshakeStart: func() { handshaking.Store(true) },
		TLSHandshakeDone:  func(state tls.ConnectionState, _ error) { handshake.Store(&state) },
		GotConn:           func(httptrace.GotConnInfo) { connected.Store(true) },
	}), nil, link.Call{Path: protocol.PathCheck, Body: []byte("{}")})

	findings := []Finding{d.judgeFirstHop(err, dialled.Load(), handshaking.Load() || connected.Load())}
	switch base := d.api.link.Base(); {
	case base.Scheme == "http":
		findings = append(findings, passed("TLS", "not used"))
	case !connected.Load():
		findings = append(findings, failed("TLS", err, tlsRemedy(err)))
	default:
		findings = append(findings, describeTLS(handshake.Load()))
	}
	return append(findings, judgeReply(err))
}

func (d *doctor) judgeFirstHop(err error, dialled, through bool) Finding {
	proxy, _ := d.api.link.Proxy()
	refusal, refused := errors.AsType[*link.ProxyError](err)
	switch {
	case proxy == nil && !dialled:
		return failed("connection", err, "Check the port, firewalls and network policies. If this network needs a proxy, set HTTPS_PROXY.")
	case proxy == nil:
		return passed("connection", "direct, with no proxy")
	case refused && refusal.Status == http.StatusProxyAuthRequired:
		return failed("proxy", err, "Set HTTPS_PROXY to http://user:password@host:port, with special characters percent-encoded.")
	case refused:
		return failed("proxy", err, "Have the proxy allow CONNECT to the platform's host and port, or list that host in NO_PROXY.")
	case !through:
		return failed("proxy", err, "Check the host and port in HTTPS_PROXY, and that the proxy can reach the platform.")
	}
	return passed("proxy", "through %s", proxy.Host)
}

func tlsRemedy(err error) string {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "If you trust that issuer, put its certificate in the file that OPERATOR_TUNNEL_CAFILE names. " +
			"The certificate must also be in date and list the URL's host."
	}
	return "Check that this port speaks TLS 1.2 or later."
}

func describeTLS(state *tls.ConnectionState) Finding {
	if state == nil || len(state.PeerCertificates) == 0 {
		return passed("TLS", "verified")
	}
	leaf := state.PeerCertificates[0]
	return passed("TLS", "%s, issued by %q, valid until %s", tls.VersionName(state.Version), leaf.Issuer, leaf.NotAfter.Format(time.DateOnly))
}

// judgeReply expects the platform's own 401.
func judgeReply(err error) Finding {
	const check = "platform"
	switch status := link.StatusOf(err); {
	case protocol.HasCode(err, protocol.CodeUnauthenticated):
		return passed(check, "the tunnel API answers")
	case err == nil:
		return failed(check, fmt.Errorf("%w: it needed no token", link.ErrNotPlatform), "Check the platform's URL.")
	case status == http.StatusNotFound:
		return failed(check, err, "Check the URL's path prefix, and that the ingress routes "+protocol.BasePath+" to the platform without it.")
	case status == http.StatusUnauthorized, status == http.StatusForbidden, errors.Is(err, link.ErrNotPlatform):
		return failed(check, err, "Check the platform's URL, and exempt "+protocol.BasePath+" from any sign-in or redirect at the ingress.")
	}
	return failed(check, err, "Check that the platform is running and ready, and that the ingress can reach it.")
}
