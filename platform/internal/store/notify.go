package store

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5"
)

// MaxNoticeBytes is what PostgreSQL allows in one notification, with room to spare.
const MaxNoticeBytes = 7900

// CanNotify reports whether the database carries notices between replicas.
func (s *Store) CanNotify() bool { return s.postgres }

// Notify sends a notice to every listener; in a transaction, when that commits.
func (s *Store) Notify(ctx context.Context, notice string) error {
	if !s.postgres {
		return nil
	}
	_, err := s.writer.Statement.ConnPool.ExecContext(ctx, "SELECT pg_notify($1, $2)", s.planOnce(), s.channel, notice)
	return err
}

// Listen holds one connection and passes on each notice until ctx ends or the
// connection fails. It calls ready once notices can arrive.
func (s *Store) Listen(ctx context.Context, ready func(), hear func(notice string)) error {
	return s.withConn(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{s.channel}.Sanitize())
		if err == nil {
			ready()
		}
		for err == nil {
			notice, waitErr := conn.WaitForNotification(ctx)
			if err = waitErr; notice != nil {
				hear(notice.Payload)
			}
		}
		// A connection that still listens must not go back to the pool.
		return errors.Join(err, driver.ErrBadConn)
	})
}

// planOnce is the mode for a hot statement whose plan does not depend on how
// many commands are stored.
func (s *Store) planOnce() pgx.QueryExecMode {
	if s.direct {
		return pgx.QueryExecModeCacheStatement
	}
	return pgx.QueryExecModeCacheDescribe
}
