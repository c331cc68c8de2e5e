// Package link makes single HTTP/1.1 calls to a platform, and names the hop
// that failed. It retries nothing.
package link

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/protocol/sse"
)

const maxReplyBytes = 4 << 20

// Config says how to reach the platform.
type Config struct {
	BaseURL   string
	AllowHTTP bool
	CAFile    string
	Proxy     func(*http.Request) (*url.URL, error)
	UserAgent string
}

// Link is safe for concurrent use.
type Link struct {
	config Config
	base   *url.URL
	root   string
	pool   atomic.Pointer[pool]
}

// New checks the URL and reads the CA file.
func New(config Config) (*Link, error) {
	base, err := parseBaseURL(config.BaseURL, config.AllowHTTP)
	if err != nil {
		return nil, err
	}
	l := &Link{config: config, base: base, root: apiRoot(base)}
	l.pool.Store(l.newPool(nil, nil))
	return l, l.ReloadCA()
}

// Base returns the platform's URL.
func (l *Link) Base() url.URL { return *l.base }

// Proxy returns the forward proxy in use, or nil.
func (l *Link) Proxy() (*url.URL, error) { return l.config.Proxy(&http.Request{URL: l.base}) }

// Call is one POST.
type Call struct {
	// Path is below the tunnel API's root.
	Path string
	// Token may be empty.
	Token string
	// Request is for the caller that signs the call, which encodes it as Body.
	Request any
	Body    []byte
	Timeout time.Duration
	// Reply takes the JSON of a 200. When it is nil, only a 204 is a success.
	Reply any
	// Close keeps the connection out of the pool.
	Close bool
}

// Post makes the call. A refusal wraps a [protocol.Problem].
func (l *Link) Post(ctx context.Context, call Call) error {
	p := l.pool.Load()
	ctx, cancel := context.WithTimeout(ctx, call.Timeout)
	defer cancel()
	defer context.AfterFunc(p.replaced, cancel)()

	err := l.post(ctx, p, call)
	switch {
	case err == nil || StatusOf(err) != 0:
		return err
	case p.replaced.Err() != nil:
		return errReplaced
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		p.transport.CloseIdleConnections()
		return fmt.Errorf("%w (%s)", ErrTimeout, call.Timeout.Round(time.Millisecond))
	}
	return err
}

func (l *Link) post(ctx context.Context, p *pool, call Call) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.root+call.Path, bytes.NewReader(call.Body))
	if err != nil {
		return fmt.Errorf("build the request: %w", err)
	}
	request.Close = call.Close
	request.Header.Set("Content-Type", "application/json")
	// Every call is safe to repeat. This entry is not sent, but lets net/http
	// try again when a pooled connection turns out to be closed.
	request.Header["Idempotency-Key"] = nil
	reply, err := l.send(p, request, call.Token)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes))
	switch {
	case err != nil:
		return fmt.Errorf("read the reply: %w", err)
	case call.Reply == nil && reply.StatusCode == http.StatusNoContent:
		return nil
	case call.Reply == nil || json.Unmarshal(body, call.Reply) != nil:
		return unexpected(reply)
	}
	return nil
}

// Stream opens an event stream, which lasts as long as ctx.
func (l *Link) Stream(ctx context.Context, path string, query url.Values, token string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.root+path+"?"+query.Encode(), http.NoBody)
	if err != nil {
		return nil, fmt.Errorf("build the request: %w", err)
	}
	request.Header.Set("Accept", sse.ContentType)
	request.Header.Set("Cache-Control", "no-cache")
	reply, err := l.send(l.pool.Load(), request, token)
	if err != nil {
		return nil, err
	}
	if mediaType, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type")); mediaType != sse.ContentType {
		_ = reply.Body.Close()
		return nil, unexpected(reply)
	}
	return reply.Body, nil
}

func (l *Link) send(p *pool, request *http.Request, token string) (*http.Response, error) {
	request.Header.Set("User-Agent", l.config.UserAgent)
	// A compressor holds frames back until it has enough of them.
	request.Header.Set("Accept-Encoding", "identity")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	reply, err := p.transport.RoundTrip(request)
	if err != nil {
		return nil, nameIssuer(err)
	}
	if err = decompress(reply); err == nil && reply.StatusCode >= http.StatusMultipleChoices {
		err = l.refusal(reply)
	}
	if err != nil {
		_ = reply.Body.Close()
		return nil, err
	}
	return reply, nil
}

// decompress copes with a proxy that compresses unasked.
func decompress(reply *http.Response) error {
	if reply.Header.Get("Content-Encoding") != "gzip" || reply.StatusCode == http.StatusNoContent {
		return nil
	}
	plain, err := gzip.NewReader(reply.Body)
	if err != nil {
		return fmt.Errorf("read the compressed reply: %w", err)
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{plain, reply.Body}
	return nil
}

func unexpected(reply *http.Response) error {
	return fmt.Errorf("%w: status %d with the type %.60q", ErrNotPlatform, reply.StatusCode, reply.Header.Get("Content-Type"))
}
