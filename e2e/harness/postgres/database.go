package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// URLVariable names a server on which tests may create databases.
const URLVariable = "TEST_DATABASE_URL"

// Database is an empty database with a random name.
type Database struct {
	URL string

	name      string
	serverURL string
}

// CreateDatabase adds a database to the server at serverURL.
func CreateDatabase(ctx context.Context, serverURL string) (*Database, error) {
	location, err := url.Parse(serverURL)
	if err != nil || !strings.HasPrefix(location.Scheme, "postgres") {
		return nil, errors.New("the PostgreSQL server's URL must look like postgres://user@host:port/database")
	}
	name := "test_" + strings.ToLower(rand.Text())
	if err := execute(ctx, serverURL, "CREATE DATABASE "+name); err != nil {
		return nil, fmt.Errorf("create a database: %w", err)
	}
	location.Path = "/" + name
	return &Database{URL: location.String(), name: name, serverURL: serverURL}, nil
}

// Drop removes the database, even while it has connections.
func (d *Database) Drop(ctx context.Context) error {
	return execute(ctx, d.serverURL, "DROP DATABASE "+d.name+" WITH (FORCE)")
}
