package harness

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness/postgres"
)

// Database returns the URL of an empty database on the server that all tests share.
func Database(t testing.TB) string {
	t.Helper()
	serverURL := os.Getenv(postgres.URLVariable)
	require.NotEmpty(t, serverURL, "%s is not set: use `make test`, or `go run ./e2e/cmd/with-servers go test ...`", postgres.URLVariable)
	database, err := postgres.CreateDatabase(t.Context(), serverURL)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, database.Drop(context.Background())) })
	return database.URL
}

// OnPostgres is the setting that gives a platform a [Database] in place of SQLite.
func OnPostgres(t testing.TB) Env {
	t.Helper()
	return Env{"PLATFORM_DATABASE_URL": Database(t)}
}

// StartPostgres runs a server that this test alone uses, and so may stop or crash.
func StartPostgres(t testing.TB, settings ...string) *postgres.Server {
	t.Helper()
	server, err := postgres.Start(t.Context(), settings...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return server
}
