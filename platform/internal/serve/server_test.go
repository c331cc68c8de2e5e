package serve

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func ask(door *frontDoor, path string) (status int, connection string) {
	reply := httptest.NewRecorder()
	door.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply.Code, reply.Header().Get("Connection")
}

func newDoor(maxIdle int) *frontDoor {
	return &frontDoor{next: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), maxIdle: maxIdle, idle: map[net.Conn]struct{}{}}
}

func TestConnectionsAreKeptOnlyWhileFewIdle(t *testing.T) {
	door, conn := newDoor(1), &net.TCPConn{}
	for state, want := range map[http.ConnState]string{http.StateIdle: "close", http.StateActive: "", http.StateHijacked: "", http.StateClosed: ""} {
		door.track(conn, http.StateIdle)
		door.track(conn, state)
		_, connection := ask(door, "/")
		require.Equal(t, want, connection, state)
	}
}

func TestHeartbeatsLeaveRoomForAcks(t *testing.T) {
	door := newDoor(10)
	for range 9 {
		door.track(&net.TCPConn{}, http.StateIdle)
	}
	for path, want := range map[string]string{protocol.PathEvents: "close", protocol.PathAcks: ""} {
		_, connection := ask(door, protocol.BasePath+path)
		require.Equal(t, want, connection, path)
	}
}

func TestOnlyReadinessFailsWhileLeaving(t *testing.T) {
	door := newDoor(1)
	door.leaving.Store(true)
	for path, want := range map[string]int{"/readyz": http.StatusServiceUnavailable, "/healthz": http.StatusOK} {
		status, connection := ask(door, path)
		require.Equal(t, want, status)
		require.Equal(t, "close", connection)
	}
}
