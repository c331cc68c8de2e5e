package store

import (
	"context"
	"fmt"
	"math"

	"github.com/jackc/pgx/v5"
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

// BacklogPage is what a Backlog selected.
type BacklogPage struct {
	// Commands are unfinished, and in order.
	Commands []*Command
	// Through is the sequence number up to which none was left out.
	Through int64
	// PayloadBytes adds up the commands' payloads.
	PayloadBytes int64

	full bool
}

// queuedSQL takes the cluster, the two bounds, the most commands and the largest payload.
const queuedSQL = `
SELECT m.id, m.sequence, m.type, m.created_at, m.expires_at,
	CASE WHEN length(` + payloadSQL + `) <= %[5]s THEN ` + payloadSQL + ` END AS payload
FROM tunnel_command m
WHERE m.cluster_name = %[1]s AND m.state = 'Queued' AND m.sequence > %[2]s AND m.sequence <= %[3]s
ORDER BY m.sequence LIMIT %[4]s`

var (
	backlogSQLiteSQL = fmt.Sprintf(queuedSQL, "$1", "$2", "$3", "$4", "$5")
	// PostgreSQL sends every row whether it is scanned or not, so there the query
	// cuts the page. SQLite would copy each payload to do the same.
	backlogsPostgresSQL = `
SELECT b.position, id, sequence, type, created_at, expires_at, payload
FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[])
	WITH ORDINALITY b(name, after, through, most, largest, max_bytes, position),
LATERAL (
	SELECT page.*, sum(length(payload)) OVER (ORDER BY sequence ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
	FROM (` + fmt.Sprintf(queuedSQL, "b.name", "b.after", "b.through", "b.most", "b.largest") + `) page) sized
WHERE coalesce(bytes_before, 0) < b.max_bytes ORDER BY b.position, sequence`
)

// ReadBacklogs returns a page for each backlog, on PostgreSQL from one statement.
func (s *Store) ReadBacklogs(ctx context.Context, backlogs []Backlog) ([]BacklogPage, error) {
	pages := make([]BacklogPage, len(backlogs))
	for i, backlog := range backlogs {
		pages[i].Through = backlog.Through
	}
	if s.postgres {
		return pages, s.fillPagesTogether(ctx, backlogs, pages)
	}
	for i, backlog := range backlogs {
		if err := s.fillPage(ctx, backlog, &pages[i]); err != nil {
			return nil, err
		}
	}
	return pages, nil
}

// fillPage reads one backlog from SQLite.
func (s *Store) fillPage(ctx context.Context, b Backlog, page *BacklogPage) error {
	rows, err := s.query(ctx, backlogSQLiteSQL, b.ClusterName, b.After, b.Through, b.MaxCommands, b.largest())
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for !page.full && rows.Next() {
		var c Command
		if err := rows.Scan(&c.ID, &c.Sequence, &c.Type, &c.CreatedAt, &c.ExpiresAt, &c.Payload); err != nil {
			return err
		}
		page.add(&c, b)
	}
	return rows.Err()
}

// fillPagesTogether reads all the backlogs from PostgreSQL.
func (s *Store) fillPagesTogether(ctx context.Context, backlogs []Backlog, pages []BacklogPage) error {
	var names []string
	var after, through []int64
	var most, largest, maxBytes []int
	for _, b := range backlogs {
		names, after, through = append(names, b.ClusterName), append(after, b.After), append(through, b.Through)
		most, largest, maxBytes = append(most, b.MaxCommands), append(largest, b.largest()), append(maxBytes, b.MaxBytes)
	}
	rows, err := s.query(ctx, backlogsPostgresSQL, pgx.QueryExecModeCacheDescribe, names, after, through, most, largest, maxBytes)
	if err != nil {
		return err
	}
	return eachRow(rows, func() error {
		var position int
		var c Command
		err := rows.Scan(&position, &c.ID, &c.Sequence, &c.Type, &c.CreatedAt, &c.ExpiresAt, &c.Payload)
		if err == nil {
			pages[position-1].add(&c, backlogs[position-1])
		}
		return err
	})
}

// largest returns the size of the largest payload to read.
func (b Backlog) largest() int {
	if b.SmallOnly {
		return b.MaxBytes
	}
	return math.MaxInt32
}

// add takes the next row, whose payload is nil if it was too large to read.
func (p *BacklogPage) add(c *Command, b Backlog) {
	switch {
	case p.full:
	case c.Payload == nil:
		p.Through, p.full = c.Sequence-1, true
	default:
		c.ClusterName = b.ClusterName
		p.Commands = append(p.Commands, c)
		p.PayloadBytes += int64(len(c.Payload))
		if len(p.Commands) == b.MaxCommands || p.PayloadBytes >= int64(b.MaxBytes) {
			p.Through, p.full = c.Sequence, true
		}
	}
}
