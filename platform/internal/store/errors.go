package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// ErrNotFound means that the row asked for does not exist.
	ErrNotFound = errors.New("not found")
	// ErrExists means that a row with that key is already stored.
	ErrExists = errors.New("already exists")
)

// sqliteError is a failure from our SQLite driver, or from an embedder's pure Go one.
type sqliteError interface {
	error
	Code() int
}

// IsUnavailable reports whether err comes from a database that is down, busy
// or out of reach, so that the same call may work later.
func IsUnavailable(err error) bool {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		// Connection, transaction state, rollback, resources, locks, shutdown and I/O.
		return slices.Contains([]string{"08", "25", "40", "53", "55", "57", "58"}, failure.Code[:min(2, len(failure.Code))])
	}
	if failure, ok := errors.AsType[sqliteError](err); ok {
		// Busy, locked, read-only, interrupted, I/O and full.
		return slices.Contains([]int{5, 6, 8, 9, 10, 13}, failure.Code()&0xff)
	}
	_, network := errors.AsType[net.Error](err)
	_, connect := errors.AsType[*pgconn.ConnectError](err)
	return network || connect || slices.ContainsFunc([]error{
		context.Canceled, io.EOF, io.ErrUnexpectedEOF, driver.ErrBadConn, sql.ErrConnDone, sql.ErrTxDone, pgconn.ErrConnClosed,
	}, func(cause error) bool { return errors.Is(err, cause) })
}

// lostRace reports whether PostgreSQL rolled a statement back over a lock or a
// duplicate key, which proves that nothing of it was stored.
func lostRace(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{"55P03", "40P01", "40001", "23505"}, failure.Code)
}
