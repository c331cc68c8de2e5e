package platform

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/platform/internal/adminapi"
	"github.com/appbahn/tunnel/platform/internal/audit"
	"github.com/appbahn/tunnel/platform/internal/console"
	"github.com/appbahn/tunnel/platform/internal/policy"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/tunnelapi"
	"github.com/appbahn/tunnel/platform/internal/web"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Handler serves both APIs, the console, /healthz and /readyz. Below a prefix,
// wrap it in [http.StripPrefix].
func (p *Platform) Handler() http.Handler {
	e := p.newEcho()
	pages := console.New(p.access, p.config.Logger)
	p.tunnelAPI().Register(e)
	p.adminAPI(pages).Register(e)
	pages.Register(e)
	probes := []string{http.MethodGet, http.MethodHead}
	e.Match(probes, "/healthz", func(c echo.Context) error { return c.String(http.StatusOK, "ok\n") })
	e.Match(probes, "/readyz", func(c echo.Context) error {
		if err := p.Ready(c.Request().Context()); err != nil {
			return err
		}
		return c.String(http.StatusOK, "ok\n")
	})
	return e
}

// TunnelHandler serves only what operators call, at [protocol.BasePath].
// Middleware around it must not buffer or compress responses.
func (p *Platform) TunnelHandler() http.Handler {
	e := p.newEcho()
	p.tunnelAPI().Register(e)
	return e
}

// AdminHandler serves only the admin API, at [admin.BasePath], so that it can
// stay off the port that clusters reach.
func (p *Platform) AdminHandler() http.Handler {
	e := p.newEcho()
	p.adminAPI(nil).Register(e)
	return e
}

func (p *Platform) newEcho() *echo.Echo { return web.NewEcho(p.config.Logger, p.metrics.Refusals) }

func (p *Platform) bodyLimits() web.Body {
	return web.Body{MaxBytes: p.config.Limits.BodyBytes, Setting: "Config.Limits.BodyBytes", MaxDepth: p.config.Limits.JSONDepth}
}

func (p *Platform) tunnelAPI() *tunnelapi.API {
	return &tunnelapi.API{
		Clusters: p.clusters, Queue: p.queue, Mirror: p.mirror, Streams: p.hub, Keepalive: p.config.Keepalive, Body: p.bodyLimits(),
		RegisterBody: web.Body{MaxBytes: p.config.Limits.RegisterBytes, Setting: "Config.Limits.RegisterBytes", MaxDepth: p.config.Limits.JSONDepth},
	}
}

// adminAPI returns the admin API's handlers. They accept the console's cookie only if
// pages is not nil.
func (p *Platform) adminAPI(pages *console.Console) *adminapi.API {
	return &adminapi.API{
		AdminConfig: policy.New[protocol.AdminConfig](p.store, p.bus.Changed), QuotaRBAC: policy.New[protocol.QuotaRBAC](p.store, p.bus.Changed),
		Audit: audit.NewTrail(p.store), Access: p.access, Clusters: p.clusters, Queue: p.queue,
		Rollouts: p.rollouts, Mirror: p.mirror, Readiness: p.readiness, Body: p.bodyLimits(),
		Info: admin.Info{
			Version: protocol.Release, ProtocolVersions: protocol.Supported(), KeepaliveSeconds: p.hub.KeepaliveSeconds(),
			MaxBodyBytes: p.config.Limits.BodyBytes, MaxCommandObjects: p.config.Limits.CommandObjects,
		},
		Authenticate: func(r *http.Request) (admin.Principal, error) {
			switch {
			case p.config.AuthenticateAdmin != nil:
				return p.authenticateWithHook(r)
			case pages != nil && r.Header.Get(echo.HeaderAuthorization) == "" && len(r.Cookies()) > 0:
				return pages.Authenticate(r)
			default:
				return p.access.Authenticate(r.Context(), web.BearerToken(r))
			}
		},
	}
}

// authenticateWithHook asks Config.AuthenticateAdmin. Its problems are the reply, and
// its other errors refuse the caller.
func (p *Platform) authenticateWithHook(r *http.Request) (admin.Principal, error) {
	principal, err := p.config.AuthenticateAdmin(r)
	if _, isProblem := errors.AsType[*protocol.Problem](err); err != nil && !isProblem {
		err = refusal.Unauthenticated("%v", err)
	}
	// With no name its commands would pass for the platform's own, and go unaudited.
	principal.Name = cmp.Or(principal.Name, "unnamed")
	return principal, err
}
