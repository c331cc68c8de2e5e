package store

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// MaxNotificationBytes is what PostgreSQL allows in one notification, with room to spare.
const MaxNotificationBytes = 7900

// CanNotify reports whether the database carries notifications between replicas.
func (s *Store) CanNotify() bool { return s.postgres }

// Notify sends a notification to every listener; in a transaction, when that commits.
func (s *Store) Notify(ctx context.Context, notification string) error {
	if !s.postgres {
		return nil
	}
	_, err := s.writer.Statement.ConnPool.ExecContext(ctx, "SELECT pg_notify($1, $2)", s.planOnce(), s.channel, notification)
	return err
}

// Listen holds one connection and passes on each notification until ctx ends or the
// connection fails. It calls ready once notifications can arrive.
func (s *Store) Listen(ctx context.Context, ready func(), receive func(notification string)) error {
	return s.withConn(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{s.channel}.Sanitize())
		if err == nil {
			ready()
		}
		for err == nil {
			var notification *pgconn.Notification
			notification, err = conn.WaitForNotification(ctx)
			if notification != nil {
				receive(notification.Payload)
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
