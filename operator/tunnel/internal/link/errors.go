package link

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/appbahn/tunnel/protocol"
)

var (
	// ErrTimeout means that a call got no whole reply in time.
	ErrTimeout = errors.New("no reply in time")
	// ErrNotPlatform means that something else answered, such as a sign-in page.
	ErrNotPlatform = errors.New("the reply is not the platform's")

	errReplaced = errors.New("the connection was replaced")
)

// ProxyError is a forward proxy's refusal. It never holds the password.
type ProxyError struct {
	Host   string
	Status int
}

// Error names the status, and for a 407 the remedy.
func (e *ProxyError) Error() string {
	text := fmt.Sprintf("the proxy %s answered %d %s", e.Host, e.Status, http.StatusText(e.Status))
	if e.Status == http.StatusProxyAuthRequired {
		text += ": check the user and password in HTTPS_PROXY"
	}
	return text
}

// refusal turns a reply that is not a success into an error.
func (l *Link) refusal(reply *http.Response) error {
	if proxy, _ := l.Proxy(); proxy != nil && reply.StatusCode == http.StatusProxyAuthRequired {
		return &ProxyError{Host: proxy.Host, Status: reply.StatusCode}
	}
	// A redirect is not followed: it turns a POST into a GET, whose success
	// would be taken for the POST's.
	if target, err := reply.Location(); err == nil && reply.StatusCode < http.StatusBadRequest {
		target = &url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path}
		return fmt.Errorf("%w: a redirect (%d) to %s", ErrNotPlatform, reply.StatusCode, target)
	}
	return protocol.ReadProblem(reply)
}

// nameIssuer adds what Go leaves out of a verification error.
func nameIssuer(err error) error {
	failed, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok || len(failed.UnverifiedCertificates) == 0 {
		return err
	}
	return fmt.Errorf("the certificate issued by %q is not accepted: %w", failed.UnverifiedCertificates[0].Issuer, err)
}

// StatusOf returns the HTTP status of a refusal by the platform or a proxy in
// front of it, and 0 for any other error.
func StatusOf(err error) int {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return problem.Status
	}
	return 0
}

// PlatformStatusOf is [StatusOf] for the platform's own refusals only.
func PlatformStatusOf(err error) int {
	if protocol.HasCode(err, "") {
		return 0
	}
	return StatusOf(err)
}

// RefusesContent reports whether the same body would be refused again.
func RefusesContent(err error) bool {
	return StatusOf(err) == http.StatusRequestEntityTooLarge || PlatformStatusOf(err) == http.StatusBadRequest
}

// IsFirewalled reports a proxy's 403, which may be for the body or for any request.
func IsFirewalled(err error) bool {
	return StatusOf(err) == http.StatusForbidden && PlatformStatusOf(err) == 0
}

// MaxRetryAfter bounds the delay that the platform or a proxy can ask for.
const MaxRetryAfter = 5 * time.Minute

// RetryAfter returns the delay that a refusal asks for, or 0.
func RetryAfter(err error) time.Duration {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return min(problem.RetryAfter, MaxRetryAfter)
	}
	return 0
}
