// Package openapi holds the OpenAPI descriptions of the tunnel API and the
// admin API. Tests hold both the Go types and the platform's handlers to them.
package openapi

import (
	"embed"
	"io/fs"
)

// The names of the descriptions in [Files].
const (
	// Tunnel stands alone.
	Tunnel = "tunnel.yaml"
	// Admin refers to schemas in [Tunnel], so keep the two side by side.
	Admin = "admin.yaml"
)

//go:embed *.yaml
var files embed.FS

// Files returns both descriptions, to read or to serve with [net/http.FileServerFS].
func Files() fs.FS { return files }
