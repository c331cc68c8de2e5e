package store

import (
	"context"
	"time"

	"gorm.io/gorm/clause"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/uuidv7"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Rollout is one command for many clusters. It holds the only copy of the payload.
type Rollout struct {
	ID             string `gorm:"primaryKey"`
	Selector       string
	Type           protocol.CommandType
	Summary        string
	Actor          string
	Total          int
	IdempotencyKey *string
	RequestHash    []byte
	Payload        []byte
	CreatedAt      time.Time
	FinishedAt     *time.Time
}

// TableName implements gorm's Tabler.
func (Rollout) TableName() string { return "tunnel_rollout" }

// CreateRollout stores the command for every named cluster, or for none, under
// the command's id. It returns ErrExists if the idempotency key is known.
func (s *Store) CreateRollout(ctx context.Context, command *Command, selector string, names []string, maxUnfinished int64) (*Rollout, error) {
	rollout := &Rollout{
		ID: command.ID, Selector: selector, Type: command.Type, Summary: command.Summary, Actor: command.Actor,
		IdempotencyKey: command.IdempotencyKey, RequestHash: command.RequestHash, Payload: command.Payload,
	}
	return rollout, s.Tx(ctx, func(tx *Store) error {
		queues, err := tx.lockQueues(ctx, names)
		if err != nil {
			return err
		}
		rollout.Total = len(queues)
		created := tx.write(ctx).Clauses(clause.OnConflict{DoNothing: true}).Create(rollout)
		if created.Error != nil {
			return created.Error
		}
		if created.RowsAffected == 0 {
			return ErrExists
		}
		if err := tx.fanOut(ctx, command, queues, maxUnfinished); err != nil {
			return err
		}
		return tx.Audit(ctx, AuditEntry{
			Actor: command.Actor, Action: "rollout.create", Target: command.ID, Detail: describe(command) + " to " + describeSelector(selector),
		})
	})
}

func describeSelector(selector string) string {
	if selector == "" {
		return "all clusters"
	}
	return selector
}

func (s *Store) fanOut(ctx context.Context, model *Command, queues map[string]*lockedQueue, maxUnfinished int64) error {
	commands, names := make([]Command, 0, len(queues)), make([]string, 0, len(queues))
	for name, queue := range queues {
		room, err := s.hasRoom(ctx, queue, 1, maxUnfinished)
		if err != nil {
			return err
		}
		if !room {
			return &QueueFullError{ClusterName: name}
		}
		names = append(names, name)
		commands = append(commands, Command{
			ID: uuidv7.New(), ClusterName: name, Sequence: queue.LastSequence + 1, Type: model.Type, State: admin.StateQueued,
			Summary: model.Summary, Actor: model.Actor, RolloutID: &model.ID, CreatedAt: model.CreatedAt, ExpiresAt: model.ExpiresAt,
		})
	}
	err := s.write(ctx).Exec("UPDATE tunnel_queue SET last_sequence = last_sequence + 1 WHERE ?", s.oneOf("cluster_name", "text", names)).Error
	if err != nil {
		return err
	}
	return insert(s.write(ctx), commands)
}

// Rollout returns one rollout without its payload, or ErrNotFound.
func (s *Store) Rollout(ctx context.Context, id string) (*Rollout, error) {
	if !uuidv7.Valid(id) {
		return nil, ErrNotFound
	}
	return one[Rollout](s.read(ctx).Omit("payload").Where("id = ?", id))
}

// RolloutByKey returns the rollout that first used an idempotency key, or ErrNotFound.
func (s *Store) RolloutByKey(ctx context.Context, key string) (*Rollout, error) {
	return one[Rollout](s.read(ctx).Omit("payload").Where("idempotency_key = ?", key))
}

// ListRollouts returns rollouts, newest first, without payloads.
func (s *Store) ListRollouts(ctx context.Context, page admin.Page) (admin.List[Rollout], error) {
	if last, err := paging.ParseToken[string](page.Token); page.Token != "" && (err != nil || !uuidv7.Valid(last)) {
		return admin.List[Rollout]{}, paging.ErrToken
	}
	return byColumn("id", true, func(r Rollout) string { return r.ID }).
		list(s.read(ctx).Model(&Rollout{}).Omit("payload"), page)
}

// RolloutPage returns a page of a rollout's commands by cluster name, and its
// [Store.Progress], from one snapshot of the database.
func (s *Store) RolloutPage(ctx context.Context, id string, filter admin.CommandFilter, onlineSince time.Time, page admin.Page) (admin.List[CommandDetail], admin.Progress, error) {
	var commands admin.List[CommandDetail]
	var progress map[string]admin.Progress
	err := s.atOneInstant(ctx, func(snapshot *Store) (err error) {
		if commands, err = snapshot.listRolloutCommands(ctx, id, filter, onlineSince, page); err != nil {
			return err
		}
		progress, err = snapshot.Progress(ctx, []string{id}, onlineSince)
		return err
	})
	return commands, progress[id], err
}

func (s *Store) listRolloutCommands(ctx context.Context, id string, filter admin.CommandFilter, onlineSince time.Time, page admin.Page) (admin.List[CommandDetail], error) {
	pages := byColumn("m.cluster_name", false, func(c CommandDetail) string { return c.ClusterName })
	pages.size = responseBytes
	return pages.list(inState(s.commandDetails(ctx), filter).
		Select(commandColumns+", "+onlineSQL+" AS cluster_online", onlineSince).Where("m.rollout_id = ?", id), page)
}

// Progress counts the commands of each rollout. It leaves Total and Removed at zero.
func (s *Store) Progress(ctx context.Context, ids []string, onlineSince time.Time) (map[string]admin.Progress, error) {
	type counted struct {
		RolloutID string
		admin.Progress
	}
	rows, err := all[counted](s.commandDetails(ctx).Select(`m.rollout_id,
		count(*) FILTER (WHERE m.state = 'Queued' AND NOT `+onlineSQL+`) AS waiting,
		count(*) FILTER (WHERE m.state = 'Queued' AND `+onlineSQL+`) AS running,
		count(*) FILTER (WHERE m.state = 'Succeeded') AS succeeded,
		count(*) FILTER (WHERE m.state = 'Failed') AS failed,
		count(*) FILTER (WHERE m.state = 'Expired') AS expired,
		count(*) FILTER (WHERE m.state = 'Cancelled') AS cancelled`, onlineSince, onlineSince).
		Where(s.oneOf("m.rollout_id", "uuid", ids)).Group("m.rollout_id"))
	progress := make(map[string]admin.Progress, len(rows))
	for _, row := range rows {
		progress[row.RolloutID] = row.Progress
	}
	return progress, err
}

// CloseRollouts erases the payloads that no unfinished command needs any more.
func (s *Store) CloseRollouts(ctx context.Context) error {
	return s.write(ctx).Exec(`UPDATE tunnel_rollout SET payload = NULL, finished_at = ? WHERE finished_at IS NULL
		AND NOT EXISTS (SELECT 1 FROM tunnel_command WHERE rollout_id = tunnel_rollout.id AND state = 'Queued')`, dbtime.Now()).Error
}
