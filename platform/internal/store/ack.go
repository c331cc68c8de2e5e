package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Ack is a cluster's answer to one command.
type Ack struct {
	ID          string
	ClusterName string
	State       admin.CommandState
	Response    []byte

	// Stored holds if this ack was the command's first. CreatedAt is then the command's.
	Stored    bool
	CreatedAt time.Time
}

// The cluster is compared in a form that no index serves, or a planner with
// stale statistics might walk the cluster's whole history for each ack.
const ackSQL = `
UPDATE tunnel_command c
SET state = a.state, response = a.response, payload = NULL, may_still_run = false, finished_at = $5
FROM unnest($1::uuid[], $2::text[], $3::text[], $4::bytea[]) WITH ORDINALITY a(id, cluster_name, state, response, position)
WHERE c.id = a.id AND c.cluster_name IS NOT DISTINCT FROM a.cluster_name AND c.response IS NULL
	AND c.type <> ALL($6::text[]) AND %s
RETURNING a.position, c.created_at`

// Locking each row first costs more, so that is only for when the plain form met a lock.
var (
	ackSQLWithTimeout = fmt.Sprintf(ackSQL, "(SELECT set_config('lock_timeout', '250ms', true)) <> ''")
	ackSQLSkipLocked  = fmt.Sprintf(ackSQL, "c.id IN (SELECT id FROM tunnel_command WHERE id = ANY($1) FOR UPDATE SKIP LOCKED)")
)

// StoreAcks stores first acks in one commit. It skips the commands of the types
// in except, and those that a long transaction holds, such as the deletion of
// their cluster.
func (s *Store) StoreAcks(ctx context.Context, acks []*Ack, except ...string) error {
	if !s.postgres {
		return s.Tx(ctx, func(tx *Store) error {
			for _, ack := range acks {
				if err := tx.StoreAck(ctx, ack, except...); err != nil {
					return err
				}
			}
			return nil
		})
	}
	// In one order on every replica, against deadlocks, and with the first of equal acks only.
	acks = slices.Clone(acks)
	slices.SortStableFunc(acks, func(a, b *Ack) int { return strings.Compare(a.ID, b.ID) })
	acks = slices.CompactFunc(acks, func(a, b *Ack) bool { return a.ID == b.ID && a.ClusterName == b.ClusterName })
	err := s.updateAcked(ctx, ackSQLWithTimeout, acks, except)
	if isConflict(err) {
		return s.updateAcked(ctx, ackSQLSkipLocked, acks, except)
	}
	return err
}

// updateAcked runs one of the two forms of ackSQL, and marks the acks that it stored.
func (s *Store) updateAcked(ctx context.Context, statement string, acks []*Ack, except []string) error {
	ids, responses := make([][16]byte, len(acks)), make([][]byte, len(acks))
	clusters, states := make([]string, len(acks)), make([]string, len(acks))
	for i, ack := range acks {
		ids[i], clusters[i], states[i], responses[i] = uuid.MustParse(ack.ID), ack.ClusterName, string(ack.State), ack.Response
		ack.Stored = false
	}
	except = append([]string{}, except...) // Nil would be NULL, which no type differs from.
	rows, err := s.query(ctx, statement, pgx.QueryExecModeCacheDescribe, ids, clusters, states, responses, dbtime.Now(), except)
	if err != nil {
		return err
	}
	var position int64
	var createdAt time.Time
	return eachRow(rows, func() error {
		if err := rows.Scan(&position, &createdAt); err != nil {
			return err
		}
		ack := acks[position-1]
		ack.Stored, ack.CreatedAt = true, createdAt
		return nil
	})
}

// StoreAck stores one first ack, waiting for its command's lock, unless the
// command's type is in except.
func (s *Store) StoreAck(ctx context.Context, ack *Ack, except ...string) error {
	statement := `UPDATE tunnel_command SET state = $1, response = $2, payload = NULL, may_still_run = false, finished_at = $3
		WHERE id = $4 AND cluster_name = $5 AND response IS NULL`
	args := []any{string(ack.State), ack.Response, dbtime.Now(), ack.ID, ack.ClusterName}
	for _, commandType := range except {
		args = append(args, commandType)
		statement += " AND type <> $" + strconv.Itoa(len(args))
	}
	err := s.writer.Statement.ConnPool.QueryRowContext(ctx, statement+" RETURNING created_at", args...).Scan(&ack.CreatedAt)
	ack.Stored = err == nil
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}
