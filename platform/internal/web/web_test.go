package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/protocol"
)

// Package protocol gives each code's status in the comment beside it.
func TestEveryCodeHasItsDocumentedStatus(t *testing.T) {
	source, err := os.ReadFile("../../../protocol/problem.go")
	require.NoError(t, err)
	codes := regexp.MustCompile(`Code = "([a-z-]+)" +// (\d{3})`).FindAllStringSubmatch(string(source), -1)
	require.Len(t, codes, len(statuses))
	for _, code := range codes {
		require.Equal(t, code[2], strconv.Itoa(statuses[protocol.Code(code[1])]), code[1])
	}
}

func TestOnlyARefusalShowsItsText(t *testing.T) {
	answer := func(err error) protocol.Problem {
		reply := httptest.NewRecorder()
		WriteError(reply, httptest.NewRequest(http.MethodGet, "/", nil), err)
		response := reply.Result()
		defer func() { _ = response.Body.Close() }()
		return *protocol.ReadProblem(response)
	}
	full := refusal.Retry(protocol.CodeQueueFull, 5*time.Second, "no room")
	require.Equal(t, protocol.Problem{Status: http.StatusTooManyRequests, Code: protocol.CodeQueueFull, Detail: "no room", RetryAfter: 5 * time.Second},
		answer(fmt.Errorf("enqueue: %w", full)))
	require.Equal(t, *errInternal, answer(errors.New("password=hunter2")))
}
