package store

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/uuidv7"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Cancel stops delivery of a command, and returns its cluster's name unless it was final.
func (s *Store) Cancel(ctx context.Context, id string, onlineSince time.Time) ([]string, error) {
	if !uuidv7.Valid(id) {
		return nil, nil
	}
	return s.abandon(ctx, admin.StateCancelled, onlineSince, gorm.Expr("id = ?", id))
}

// CancelRollout stops delivery of a rollout's unfinished commands, and returns their clusters' names.
func (s *Store) CancelRollout(ctx context.Context, id string, onlineSince time.Time) ([]string, error) {
	return s.abandon(ctx, admin.StateCancelled, onlineSince, gorm.Expr("rollout_id = ?", id))
}

// Expire ends the commands whose time is up, and returns their clusters' names.
func (s *Store) Expire(ctx context.Context, onlineSince time.Time) ([]string, error) {
	overdue := "SELECT id FROM tunnel_command WHERE state = 'Queued' AND expires_at <= ? LIMIT 20000"
	if s.postgres {
		// Every replica runs this, and none should wait for another or for an ack.
		overdue += " FOR UPDATE SKIP LOCKED"
	}
	return s.abandon(ctx, admin.StateExpired, onlineSince, gorm.Expr("id IN ("+overdue+")", dbtime.Now()))
}

// abandon counts a command as sent if its cluster is online, or just was while
// it waited, since the mark of what was delivered is written a moment late.
func (s *Store) abandon(ctx context.Context, state admin.CommandState, onlineSince time.Time, which clause.Expr) (clusters []string, err error) {
	err = s.write(ctx).Raw(`UPDATE tunnel_command SET state = ?, payload = NULL, finished_at = ?,
		may_still_run = EXISTS (SELECT 1 FROM cluster WHERE cluster.name = tunnel_command.cluster_name
			AND (cluster.delivered_sequence >= tunnel_command.sequence OR `+onlineSQL+`
				OR (cluster.last_uplink_at > ? AND cluster.last_uplink_at >= tunnel_command.created_at)))
		WHERE state = 'Queued' AND ? RETURNING cluster_name`, state, dbtime.Now(), onlineSince, onlineSince, which).Scan(&clusters).Error
	slices.Sort(clusters)
	return slices.Compact(clusters), err
}
