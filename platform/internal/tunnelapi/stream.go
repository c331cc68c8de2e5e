package tunnelapi

import (
	"context"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/dispatch"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/web"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/sse"
)

func (a *API) stream(c echo.Context, caller *cluster.Caller) error {
	query, err := protocol.ParseStreamQuery(c.QueryParams())
	if err != nil {
		return refusal.Invalid("%v", err)
	}
	if err := caller.CheckName(query.ClusterName); err != nil {
		return err
	}
	if query.ProtocolVersion, err = cluster.Negotiate(query.MinProtocolVersion, query.ProtocolVersion); err != nil {
		return err
	}
	// The token is signed and the query is not.
	query.OperatorInstanceID = caller.InstanceID

	ctx, cancel := web.Work(c, 0)
	session, err := a.Streams.Open(ctx, caller.Cluster, query)
	cancel()
	if err != nil {
		return err
	}
	setStreamHeaders(c.Response().Header())
	// A poll keeps its connection for the next one.
	if query.Poll || !a.serveHijacked(c, session) {
		a.serveInHandler(c, session)
	}
	return nil
}

func setStreamHeaders(header http.Header) {
	header.Set(echo.HeaderContentType, sse.ContentType)
	header.Set(echo.HeaderCacheControl, "no-cache, no-transform")
	header.Set("X-Accel-Buffering", "no")
}

// writeTimeout is how long a peer may leave a write unread.
func (a *API) writeTimeout() time.Duration { return max(3*a.Keepalive, 10*time.Second) }

func (a *API) serveInHandler(c echo.Context, session *dispatch.Session) {
	session.Attach(newResponseSink(c, a.writeTimeout()))
	defer context.AfterFunc(c.Request().Context(), session.Abandon)()
	<-session.Done()
}

// serveHijacked takes the connection from net/http, whose buffers and
// goroutines are most of an idle stream's memory.
func (a *API) serveHijacked(c echo.Context, session *dispatch.Session) bool {
	conn, _, err := http.NewResponseController(c.Response().Writer).Hijack()
	if err != nil {
		return false
	}
	c.Response().Status, c.Response().Committed = http.StatusOK, true
	_ = conn.SetDeadline(time.Time{}) // A broken connection fails the first write.
	session.Attach(newConnSink(conn, c.Response().Header(), c.Request().ProtoAtLeast(1, 1), a.writeTimeout()))
	go func() {
		// An operator sends nothing more, so the read ends only when the connection does.
		for ignored := make([]byte, 16); ; {
			if _, err := conn.Read(ignored); err != nil {
				session.Abandon()
				return
			}
		}
	}()
	return true
}
