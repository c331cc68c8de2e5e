package platform_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// waitTimeout is how long a test waits for what should happen at once.
const waitTimeout = time.Minute

// must unwraps a call's result: must(client.Info(ctx))(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

// eventually asks from the test's own goroutine, so that holds may use require.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for tick := time.Tick(25 * time.Millisecond); !holds(); <-tick {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

func requireProblem(t testing.TB, err error, status int, code protocol.Code, details ...string) protocol.Problem {
	t.Helper()
	var problem *protocol.Problem
	require.ErrorAs(t, err, &problem)
	require.Equal(t, []any{status, code}, []any{problem.Status, problem.Code}, problem.Detail)
	require.NotEmpty(t, problem.Detail)
	for _, detail := range details {
		require.Contains(t, problem.Detail, detail)
	}
	return *problem
}

// encode passes a string through as it is, and makes JSON of anything else.
func encode(value any) []byte {
	if text, ok := value.(string); ok {
		return []byte(text)
	}
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

func decode[T any](t testing.TB, text []byte) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(text, &value), "%.500s", text)
	return value
}

type requestOption func(*http.Request)

func withHeader(name, value string) requestOption {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

func withBearer(token string) requestOption { return withHeader("Authorization", "Bearer "+token) }

// reply is a response that has been read to its end.
type reply struct {
	t      testing.TB
	status int
	body   []byte
	// err is nil for a success, and otherwise the problem or the failure to ask.
	err error
}

func (r reply) is(status int) reply {
	r.t.Helper()
	require.NoError(r.t, r.err)
	require.Equal(r.t, status, r.status, "%.500s", r.body)
	return r
}

func (r reply) refused(status int, code protocol.Code, details ...string) protocol.Problem {
	r.t.Helper()
	return requireProblem(r.t, r.err, status, code, details...)
}

func (r reply) invalid(details ...string) {
	r.t.Helper()
	r.refused(http.StatusBadRequest, protocol.CodeInvalid, details...)
}

func okAs[T any](r reply) T {
	r.t.Helper()
	return decode[T](r.t, r.is(http.StatusOK).body)
}

// open makes a request and leaves the response unread, unless it is a refusal.
func (p *replica) open(method, path string, body any, options ...requestOption) (*http.Response, error) {
	var content io.Reader
	if body != nil {
		content = bytes.NewReader(encode(body))
	}
	request, err := http.NewRequestWithContext(p.ctx, method, p.url+path, content)
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	for _, option := range options {
		option(request)
	}
	response, err := p.http.Do(request)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		defer func() { _ = response.Body.Close() }()
		return nil, protocol.ReadProblem(response)
	}
	return response, err
}

// call is safe to use from any goroutine; the reply's checks are not.
func (p *replica) call(method, path string, body any, options ...requestOption) reply {
	response, err := p.open(method, path, body, options...)
	if err != nil {
		return reply{t: p.t, err: err}
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	return reply{t: p.t, status: response.StatusCode, body: text, err: err}
}

func (p *replica) callAdmin(method, path string, body any, options ...requestOption) reply {
	return p.call(method, admin.BasePath+path, body, append([]requestOption{withBearer(adminToken)}, options...)...)
}

// atOnce runs count calls side by side and returns their results in order.
func atOnce[T any](count int, call func(i int) T) []T {
	results, done := make([]T, count), make(chan struct{})
	for i := range count {
		go func() {
			defer func() { done <- struct{}{} }()
			results[i] = call(i)
		}()
	}
	for range count {
		<-done
	}
	return results
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func tally[T comparable](items []T) map[T]int {
	counts := map[T]int{}
	for _, item := range items {
		counts[item]++
	}
	return counts
}
