package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"time"

	"github.com/labstack/echo/v4"
)

//go:embed web
var web embed.FS

func servePage(ctx echo.Context) error { return serveFile(ctx, "web/index.html") }

func serveAsset(ctx echo.Context) error { return serveFile(ctx, "web/assets/"+ctx.Param("*")) }

func serveFile(ctx echo.Context, name string) error {
	content, err := web.ReadFile(name)
	if err != nil {
		return echo.ErrNotFound
	}
	header := ctx.Response().Header()
	header.Set("Content-Type", contentType(name))
	// Browsers keep a file but ask each time, so an upgrade shows at the next load.
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(ctx.Response(), ctx.Request(), name, time.Time{}, bytes.NewReader(content))
	return nil
}

// contentType does not ask package mime, which follows the host's settings: a
// browser refuses a module that a Windows registry calls text/plain.
func contentType(name string) string {
	switch path.Ext(name) {
	case ".html":
		return "text/html; charset=utf-8"
	case ".js":
		return "text/javascript; charset=utf-8"
	case ".css":
		return "text/css; charset=utf-8"
	case ".svg":
		return "image/svg+xml"
	}
	return "application/octet-stream"
}
