package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/protocol"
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
	AND c.type <> '` + string(protocol.CommandRotateKey) + `' AND %s
RETURNING a.position, c.created_at`

// Locking each row first costs more, so that is only for when the plain form met a lock.
var (
	ackPromptlySQL = fmt.Sprintf(ackSQL, "(SELECT set_config('lock_timeout', '250ms', true)) <> ''")
	ackUnlockedSQL = fmt.Sprintf(ackSQL, "c.id IN (SELECT id FROM tunnel_command WHERE id = ANY($1) FOR UPDATE SKIP LOCKED)")
)

// StoreAcks stores first acks in one commit. It passes over key rotations,
// whose acks carry a key that must be stored with them, and over commands that
// a long transaction holds, such as the deletion of their cluster.
func (s *Store) StoreAcks(ctx context.Context, acks []*Ack) error {
	if !s.postgres {
		return s.Tx(ctx, func(tx *Store) error {
			for _, ack := range acks {
				if err := tx.storeAck(ctx, ack, "<>"); err != nil {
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
	err := s.updateAcked(ctx, ackPromptlySQL, acks)
	if lostRace(err) {
		return s.updateAcked(ctx, ackUnlockedSQL, acks)
	}
	return err
}

func (s *Store) updateAcked(ctx context.Context, statement string, acks []*Ack) error {
	ids, responses := make([][16]byte, len(acks)), make([][]byte, len(acks))
	clusters, states := make([]string, len(acks)), make([]string, len(acks))
	for i, ack := range acks {
		ids[i], clusters[i], states[i], responses[i] = binaryID(ack.ID), ack.ClusterName, string(ack.State), ack.Response
		ack.Stored = false
	}
	rows, err := s.query(ctx, statement, pgx.QueryExecModeCacheDescribe, ids, clusters, states, responses, dbtime.Now())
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

// StoreRotationAck stores the first ack of a key rotation. Call it in the
// transaction that stores the key.
func (s *Store) StoreRotationAck(ctx context.Context, ack *Ack) error {
	return s.storeAck(ctx, ack, "=")
}

func (s *Store) storeAck(ctx context.Context, ack *Ack, comparedToRotation string) error {
	err := s.writer.Statement.ConnPool.QueryRowContext(ctx, `UPDATE tunnel_command
		SET state = $1, response = $2, payload = NULL, may_still_run = false, finished_at = $3
		WHERE id = $4 AND cluster_name = $5 AND response IS NULL AND type `+comparedToRotation+` $6
		RETURNING created_at`,
		string(ack.State), ack.Response, dbtime.Now(), ack.ID, ack.ClusterName, string(protocol.CommandRotateKey),
	).Scan(&ack.CreatedAt)
	if ack.Stored = err == nil; errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}
