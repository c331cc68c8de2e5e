// Package console serves the web console: embedded files that run in the
// browser against the admin API, and the cookie session that stands in for an
// admin token there.
package console

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/protocol/admin"
)

// Sessions keeps sign-ins where every replica can see them. A session ends
// when its token is revoked or expires. A token or secret that is not valid
// is refused as unauthenticated.
type Sessions interface {
	SignIn(ctx context.Context, adminToken string) (sessionSecret string, expires time.Time, err error)
	Principal(ctx context.Context, sessionSecret string) (admin.Principal, error)
	SignOut(ctx context.Context, sessionSecret string) error
}

// Console holds no state of its own, so any replica can answer any request.
type Console struct {
	sessions Sessions
	logger   *slog.Logger
}

// New returns a console whose sign-ins are kept in sessions.
func New(sessions Sessions, logger *slog.Logger) *Console {
	return &Console{sessions: sessions, logger: logger}
}

// Register adds the page at "/", its assets and the session routes. The
// handlers may return a refusal for e's error handler to render.
func (c *Console) Register(e *echo.Echo) {
	read := []string{http.MethodGet, http.MethodHead}
	e.Match(read, "/", servePage, secureHeaders)
	e.Match(read, "/assets/*", serveAsset, secureHeaders)

	// This path has one segment on purpose: see sessionCookie.
	const session = "/session"
	e.GET(session, c.describeSession, secureHeaders, ownPageOnly)
	e.POST(session, c.signIn, secureHeaders, ownPageOnly)
	e.DELETE(session, c.signOut, secureHeaders, ownPageOnly)
}
