package protocol_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func readProblem(status int, contentType, retryAfter, body string) *protocol.Problem {
	return protocol.ReadProblem(&http.Response{
		StatusCode: status, Body: io.NopCloser(strings.NewReader(body)),
		Header: http.Header{"Content-Type": {contentType}, "Retry-After": {retryAfter}},
	})
}

func TestReadProblemFromThePlatform(t *testing.T) {
	t.Parallel()
	problem := readProblem(429, "Application/Problem+JSON; charset=utf-8", "3",
		`{"status":429,"code":"rate-limited","detail":"slow down","serverTime":"2030-01-02T03:04:05Z","future":1}`)
	require.EqualError(t, problem, "slow down (429 rate-limited)")
	require.Equal(t, 3*time.Second, problem.RetryAfter)
	require.Equal(t, time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), problem.ServerTime)
	require.True(t, protocol.HasCode(fmt.Errorf("register: %w", problem), protocol.CodeRateLimited))
	require.False(t, protocol.HasCode(problem, protocol.CodeInvalid))
	require.False(t, protocol.HasCode(io.EOF, protocol.CodeRateLimited))
}

func TestAProxysErrorHasNoCode(t *testing.T) {
	t.Parallel()
	for _, problem := range []*protocol.Problem{
		readProblem(404, "text/html", "", "<h1>nginx</h1>"),
		readProblem(404, "application/json", "-1", `{"code":"command-not-found"}`),
		readProblem(404, protocol.ProblemContentType, "soon", `{"title":"no route","status":200}`),
		readProblem(404, protocol.ProblemContentType, "", `{"code":"command-not-found"`),
	} {
		require.Equal(t, &protocol.Problem{Status: 404, Detail: "not found"}, problem)
		require.EqualError(t, problem, "HTTP 404, not from the platform: not found")
	}
}
