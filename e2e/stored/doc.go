// Package stored keeps a database of each schema version, on both SQLite and
// PostgreSQL, and tests that the present code opens each one whole.
// `make freeze-database` adds the present version.
package stored
