package console

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/protocol"
)

// csrfHeader is on every call that the console makes. Another origin cannot
// add a header without a CORS preflight, which the platform never grants.
const csrfHeader = "X-Appbahn-Console"

// checkOwnPage refuses a request that another site may have made the browser
// send. It does not compare Origin with Host, since proxies rewrite Host.
func checkOwnPage(r *http.Request) error {
	if r.Header.Get(csrfHeader) == "" {
		return refusal.New(protocol.CodeForbidden,
			"a console session works only with the %s header; other clients send an admin token", csrfHeader)
	}
	// This still holds where an ingress grants CORS to everyone.
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" {
		return refusal.New(protocol.CodeForbidden,
			"a console session works only from the console's own origin")
	}
	return nil
}

func ownPageOnly(next echo.HandlerFunc) echo.HandlerFunc {
	return func(ctx echo.Context) error {
		if err := checkOwnPage(ctx.Request()); err != nil {
			return err
		}
		return next(ctx)
	}
}
