package console

import "github.com/labstack/echo/v4"

// contentSecurityPolicy allows the console's own files and calls, and nothing
// else. The hash is that of the one line of script in index.html. With no
// Trusted Types policy allowed, the browser refuses to parse any string as HTML.
const contentSecurityPolicy = "default-src 'none'; " +
	"script-src 'self' 'sha256-13dP/WRbOJmmZ8pDth++QgomulJpbwJOGcWrl/tnutY='; " +
	"style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

func secureHeaders(next echo.HandlerFunc) echo.HandlerFunc {
	return func(ctx echo.Context) error {
		header := ctx.Response().Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Frame-Options", "DENY")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		return next(ctx)
	}
}
