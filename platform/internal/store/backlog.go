package store

import (
	"context"
	"math"
)

// Backlog selects the next commands for a stream.
type Backlog struct {
	ClusterName string
	// After and Through bound the sequence numbers.
	After, Through int64
	MaxCommands    int
	// MaxBytes may be passed by the last command.
	MaxBytes int
	// SmallOnly ends the page before a command that alone is over MaxBytes, without reading it.
	SmallOnly bool
}

const queuedSQL = `
SELECT m.id, m.sequence, m.type, m.created_at, m.expires_at,
	CASE WHEN length(` + payloadSQL + `) <= $5 THEN ` + payloadSQL + ` END AS payload
FROM tunnel_command m
WHERE m.cluster_name = $1 AND m.state = 'Queued' AND m.sequence > $2 AND m.sequence <= $3
ORDER BY m.sequence LIMIT $4`

// PostgreSQL sends every row whether it is scanned or not, so there the query
// cuts the page. SQLite would copy each payload to do the same.
const backlogPostgresSQL = `
SELECT id, sequence, type, created_at, expires_at, payload FROM (
	SELECT page.*, sum(length(payload)) OVER (ORDER BY sequence ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
	FROM (` + queuedSQL + `) page) sized
WHERE coalesce(bytes_before, 0) < $6 ORDER BY sequence`

// ReadBacklog returns unfinished commands in order, and the sequence number up
// to which it left none out.
func (s *Store) ReadBacklog(ctx context.Context, backlog Backlog) (commands []*Command, through int64, err error) {
	largest := math.MaxInt32
	if backlog.SmallOnly {
		largest = backlog.MaxBytes
	}
	statement, args := queuedSQL, []any{backlog.ClusterName, backlog.After, backlog.Through, backlog.MaxCommands, largest}
	if s.postgres {
		statement, args = backlogPostgresSQL, append(args, backlog.MaxBytes)
	}
	rows, err := s.query(ctx, statement, args...)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = rows.Close() }()
	for bytes := 0; rows.Next(); {
		c := &Command{ClusterName: backlog.ClusterName}
		if err := rows.Scan(&c.ID, &c.Sequence, &c.Type, &c.CreatedAt, &c.ExpiresAt, &c.Payload); err != nil {
			return nil, 0, err
		}
		if c.Payload == nil {
			return commands, c.Sequence - 1, nil
		}
		commands, bytes = append(commands, c), bytes+len(c.Payload)
		if len(commands) == backlog.MaxCommands || bytes >= backlog.MaxBytes {
			return commands, c.Sequence, nil
		}
	}
	return commands, backlog.Through, rows.Err()
}
