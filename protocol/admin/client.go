// Package admin holds the types of the platform's admin API, and a client for
// it. A refusal comes back as a [*protocol.Problem].
package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/appbahn/tunnel/protocol"
)

// BasePath is where a platform serves the admin API, below its base URL.
const BasePath = "/api/admin/v1"

// Client calls the admin API. It makes one attempt a call, and is safe for
// concurrent use.
type Client struct {
	base  string
	token string
	http  *http.Client
}

// NewClient returns a client for the platform at baseURL, which may have a
// path prefix. A nil httpClient means [http.DefaultClient].
func NewClient(baseURL, token string, httpClient *http.Client) (*Client, error) {
	parsed, err := url.Parse(baseURL)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Host == "" ||
		parsed.RawQuery != "" || parsed.Fragment != "" {
		if at := strings.LastIndex(baseURL, "@"); at >= 0 {
			baseURL = "xxxxx" + baseURL[at:] // What stands before it may be a password.
		}
		return nil, fmt.Errorf("the platform's URL must look like https://host[:port][/prefix], not %q", baseURL)
	}
	if httpClient == nil {
		httpClient = http.DefaultClient
	}
	// Following a redirect would turn a POST into a GET that seems to succeed.
	direct := *httpClient
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{base: strings.TrimRight(baseURL, "/") + BasePath, token: token, http: &direct}, nil
}

type request struct {
	method         string
	path           string
	query          url.Values
	body           any
	idempotencyKey string
}

func call[T any](ctx context.Context, c *Client, r request) (*T, error) {
	httpRequest, err := c.build(ctx, r)
	if err != nil {
		return nil, err
	}
	reply, err := c.http.Do(httpRequest)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return nil, protocol.ReadProblem(reply)
	}
	result := new(T)
	if reply.StatusCode == http.StatusNoContent {
		return result, nil
	}
	body, err := io.ReadAll(reply.Body)
	if err == nil {
		err = json.Unmarshal(body, result)
	}
	if err != nil {
		return nil, fmt.Errorf("read the reply to %s %s: %w", r.method, httpRequest.URL.Redacted(), err)
	}
	return result, nil
}

func (c *Client) build(ctx context.Context, r request) (*http.Request, error) {
	var body bytes.Buffer
	if r.body != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.body); err != nil {
			return nil, fmt.Errorf("encode the request: %w", err)
		}
	}
	target := c.base + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	httpRequest, err := http.NewRequestWithContext(ctx, r.method, target, &body)
	if err != nil {
		return nil, fmt.Errorf("build the request: %w", err)
	}
	httpRequest.Header.Set("Authorization", "Bearer "+c.token)
	if r.body != nil {
		httpRequest.Header.Set("Content-Type", "application/json")
	}
	if r.idempotencyKey != "" {
		httpRequest.Header.Set("Idempotency-Key", r.idempotencyKey)
	}
	return httpRequest, nil
}

func get[T any](ctx context.Context, c *Client, path string, query url.Values) (*T, error) {
	return call[T](ctx, c, request{method: http.MethodGet, path: path, query: query})
}

func post[T any](ctx context.Context, c *Client, path string, body any) (*T, error) {
	return call[T](ctx, c, request{method: http.MethodPost, path: path, body: body})
}

func remove(ctx context.Context, c *Client, path string) error {
	_, err := call[struct{}](ctx, c, request{method: http.MethodDelete, path: path})
	return err
}

func clusterPath(name string) string { return "/clusters/" + url.PathEscape(name) }
