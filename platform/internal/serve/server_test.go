package serve

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func ask(policy *connPolicy, path string) (status int, connection string) {
	reply := httptest.NewRecorder()
	policy.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply.Code, reply.Header().Get("Connection")
}

func newConnPolicy(maxIdle int) *connPolicy {
	return &connPolicy{next: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), maxIdle: maxIdle, idle: map[net.Conn]struct{}{}}
}

func TestConnectionsAreKeptOnlyWhileFewIdle(t *testing.T) {
	policy, conn := newConnPolicy(1), &net.TCPConn{}
	for state, want := range map[http.ConnState]string{http.StateIdle: "close", http.StateActive: "", http.StateHijacked: "", http.StateClosed: ""} {
		policy.track(conn, http.StateIdle)
		policy.track(conn, state)
		_, connection := ask(policy, "/")
		require.Equal(t, want, connection, state)
	}
}

func TestHeartbeatsLeaveRoomForAcks(t *testing.T) {
	policy := newConnPolicy(10)
	for range 9 {
		policy.track(&net.TCPConn{}, http.StateIdle)
	}
	for path, want := range map[string]string{protocol.PathEvents: "close", protocol.PathAcks: ""} {
		_, connection := ask(policy, protocol.BasePath+path)
		require.Equal(t, want, connection, path)
	}
}

func TestOnlyReadinessFailsWhileDraining(t *testing.T) {
	policy := newConnPolicy(1)
	policy.draining.Store(true)
	for path, want := range map[string]int{"/readyz": http.StatusServiceUnavailable, "/healthz": http.StatusOK} {
		status, connection := ask(policy, path)
		require.Equal(t, want, status)
		require.Equal(t, "close", connection)
	}
}
