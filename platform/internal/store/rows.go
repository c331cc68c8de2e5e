package store

import (
	"context"
	"database/sql"
	"encoding/json"

	"github.com/jackc/pgx/v5"
)

// The hot statements go to gorm's connection pool as they are, since its
// builder would expand their arrays and its scanner costs more than they do.

func (s *Store) query(ctx context.Context, statement string, args ...any) (*sql.Rows, error) {
	return s.reader.Statement.ConnPool.QueryContext(ctx, statement, args...)
}

// queryAmong runs a selection that ends with a column, for the rows where that is one of the values.
func (s *Store) queryAmong(ctx context.Context, selection, postgresType string, values []string) (*sql.Rows, error) {
	if s.postgres {
		return s.query(ctx, selection+" = ANY($1::"+postgresType+"[])", pgx.QueryExecModeCacheDescribe, values)
	}
	list, _ := json.Marshal(values)
	return s.query(ctx, selection+" IN (SELECT value FROM json_each(?))", string(list))
}

func eachRow(rows *sql.Rows, scan func() error) error {
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := scan(); err != nil {
			return err
		}
	}
	return rows.Err()
}
