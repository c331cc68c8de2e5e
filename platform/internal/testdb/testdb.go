// Package testdb gives each test a PostgreSQL schema of its own.
package testdb

import (
	"crypto/rand"
	"database/sql"
	"net/url"
	"os"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // The driver.
	"github.com/stretchr/testify/require"
)

// Schema returns the URL of an empty schema, which is dropped after the test.
func Schema(t testing.TB) string {
	t.Helper()
	server := os.Getenv("TEST_DATABASE_URL")
	require.NotEmpty(t, server, "TEST_DATABASE_URL must name a PostgreSQL server; `make test` starts one")
	address, err := url.Parse(server)
	require.NoError(t, err)
	schema := "test_" + strings.ToLower(rand.Text())
	run := func(statement string) {
		db, err := sql.Open("pgx", server)
		require.NoError(t, err)
		defer func() { _ = db.Close() }()
		_, err = db.Exec(statement)
		require.NoError(t, err)
	}
	run("CREATE SCHEMA " + schema)
	t.Cleanup(func() { run("DROP SCHEMA " + schema + " CASCADE") })
	query := address.Query()
	query.Set("search_path", schema)
	address.RawQuery = query.Encode()
	return address.String()
}
