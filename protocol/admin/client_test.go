package admin_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func clientOf(t *testing.T, handler http.HandlerFunc) *admin.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := admin.NewClient(server.URL+"/prefix/", "secret", server.Client())
	require.NoError(t, err)
	return client
}

func TestEnqueueSendsItsOptionsAndLeavesThePayloadAlone(t *testing.T) {
	t.Parallel()
	seen := make(chan []string, 1)
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen <- []string{r.Method, r.RequestURI, r.Header.Get("Authorization"), r.Header.Get("Idempotency-Key"), string(body)}
		_, _ = io.WriteString(w, `{"correlationId":"c1","state":"Queued","future":true}`)
	})
	command, err := client.Enqueue(t.Context(), "a/b?c", admin.CommandRequest{Type: protocol.CommandPing, Payload: []byte(`{"a":"<&>"}`)},
		admin.EnqueueOptions{IdempotencyKey: "key", Wait: 90 * time.Second})
	require.NoError(t, err)
	require.Equal(t, &admin.Command{CorrelationID: "c1", State: admin.StateQueued}, command)
	require.Equal(t, []string{
		"POST", "/prefix/api/admin/v1/clusters/a%2Fb%3Fc/commands?wait=1m30s", "Bearer secret", "key",
		`{"type":"ping","payload":{"a":"<&>"}}` + "\n",
	}, <-seen)
}

func TestABadURLIsRefusedWithoutShowingItsPassword(t *testing.T) {
	t.Parallel()
	for _, baseURL := range []string{
		"", "localhost:8080", "https://", "https://a.example?x=1", "https://a.example#x",
		"ftp://me:hunter2@a.example", "https://me:hunter2@a.example:port", "me:hunter2@a.example",
	} {
		_, err := admin.NewClient(baseURL, "secret", nil)
		require.ErrorContains(t, err, "https://host[:port][/prefix]", baseURL)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestARefusalIsAProblem(t *testing.T) {
	t.Parallel()
	client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", protocol.ProblemContentType)
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"status":404,"code":"not-found","detail":"no cluster prod"}`)
	})
	require.True(t, protocol.HasCode(client.DeleteCluster(t.Context(), "prod"), protocol.CodeNotFound))
}

func TestASignInPageIsNotASuccess(t *testing.T) {
	t.Parallel()
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			http.Redirect(w, r, "/sign-in", http.StatusFound)
			return
		}
		_, _ = io.WriteString(w, "<html>Sign in</html>")
	})
	_, err := client.RevokeCluster(t.Context(), "prod")
	require.ErrorContains(t, err, "HTTP 302, not from the platform")
	require.ErrorContains(t, client.DeleteCluster(t.Context(), "prod"), "read the reply to DELETE")
}

func TestACallEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	client := clientOf(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, err := client.GetCommand(ctx, "c1", time.Minute)
	require.ErrorIs(t, err, context.Canceled)
}

func TestAllFollowsPagesPastAnEmptyOneAndStopsAtAnError(t *testing.T) {
	t.Parallel()
	pages := []admin.List[int]{{Items: []int{1, 2}, NextPageToken: "1"}, {NextPageToken: "2"}, {Items: []int{3}}}
	list := func(page admin.Page) (*admin.List[int], error) {
		index, _ := strconv.Atoi(page.Token)
		if index >= len(pages) {
			return nil, fmt.Errorf("no page %d", index)
		}
		return &pages[index], nil
	}
	items, err := admin.All(list)
	require.NoError(t, err)
	require.Equal(t, []int{1, 2, 3}, items)

	pages = pages[:2]
	_, err = admin.All(list)
	require.EqualError(t, err, "no page 2")
}

func TestFinalStates(t *testing.T) {
	t.Parallel()
	for state, want := range map[admin.CommandState]bool{
		"Queued": false, "Delivered": false, "Succeeded": true, "Failed": true, "Expired": true, "Cancelled": true,
	} {
		require.Equal(t, want, state.Final(), state)
	}
}
