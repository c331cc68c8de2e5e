package store

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

const versionTable = "tunnel_schema_version"

// migratePostgres lets one replica migrate at a time. The lock is a
// transaction's and not a session's, so that it holds through PgBouncer.
func (s *Store) migratePostgres(ctx context.Context, pool *sql.DB) error {
	tx, err := pool.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("begin to migrate: %w", err)
	}
	defer func() { _ = tx.Rollback() }()
	if err := s.Join(ctx, tx).Serialize(ctx, "migrate"); err != nil {
		return fmt.Errorf("wait for another replica's migration: %w", err)
	}
	return s.migrate(ctx, pool)
}

func (s *Store) migrate(ctx context.Context, pool *sql.DB) error {
	dialect, folder := goose.DialectSQLite3, "migrations/sqlite"
	if s.postgres {
		dialect, folder = goose.DialectPostgres, "migrations/postgres"
	}
	files, err := fs.Sub(migrations, folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, pool, files,
		goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return fmt.Errorf("load the migrations: %w", err)
	}
	stored, known, err := provider.GetVersions(ctx)
	if err != nil {
		return fmt.Errorf("read the schema version: %w", err)
	}
	if stored > known {
		return fmt.Errorf("the database has schema version %d, newer than the %d that this program knows: "+
			"run a newer release, or restore a backup from before the upgrade", stored, known)
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate the schema from version %d to %d: %w", stored, known, err)
	}
	return nil
}

// Serialize makes the transaction wait for every other that named this topic.
func (s *Store) Serialize(ctx context.Context, topic string) error {
	if !s.postgres {
		return nil
	}
	return s.write(ctx).Exec("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", s.channel+"/"+topic).Error
}
