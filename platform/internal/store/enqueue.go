package store

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"
)

// ActionEnqueue is the audit action of a command that has an actor.
const ActionEnqueue = "command.enqueue"

type queueRow struct {
	ClusterName         string `gorm:"primaryKey"`
	LastSequence        int64
	FinishedFloor       int64
	AdminConfigRevision int64
	QuotaRbacRevision   int64
}

func (queueRow) TableName() string { return "tunnel_queue" }

// Submission is some commands for one cluster, to be stored together or not at all.
type Submission struct {
	ClusterName string
	// Commands get their sequence numbers. One whose idempotency key is known
	// is replaced by the stored command.
	Commands []*Command

	// Decided holds once Err says whether the commands are stored.
	Decided bool
	Err     error
	// Added lists the commands that are new, and Revisions the snapshots that precede them.
	Added     []*Command
	Revisions Revisions
	// Began is a time before the commands got their numbers.
	Began time.Time
}

// PayloadBytes adds up the payloads of the commands.
func (s *Submission) PayloadBytes() (bytes int64) {
	for _, command := range s.Commands {
		bytes += int64(len(command.Payload))
	}
	return bytes
}

// Enqueue decides every submission in one transaction, waiting for locks as
// long as it takes. With an error, they may or may not be stored.
func (s *Store) Enqueue(ctx context.Context, submissions []*Submission, maxUnfinished int64) error {
	names := make([]string, len(submissions))
	for i, submission := range submissions {
		names[i], submission.Began = submission.ClusterName, time.Now()
	}
	return s.Tx(ctx, func(tx *Store) error {
		queues, err := tx.lockQueues(ctx, names)
		if err != nil {
			return err
		}
		plan := enqueuePlan{store: tx, maxUnfinished: maxUnfinished, queues: queues, keys: map[idempotencyKey]*Command{}}
		for _, submission := range submissions {
			if err := plan.decide(ctx, submission); err != nil {
				return err
			}
		}
		return plan.write(ctx)
	})
}

// lockedQueue is a queue that a transaction is adding to.
type lockedQueue struct {
	queueRow
	storedSequence int64
	counted        bool
}

func (s *Store) lockQueues(ctx context.Context, names []string) (map[string]*lockedQueue, error) {
	rows, err := all[queueRow](s.locking(ctx).Where(s.oneOf("cluster_name", "text", names)).Order("cluster_name"))
	queues := make(map[string]*lockedQueue, len(rows))
	for _, row := range rows {
		queues[row.ClusterName] = &lockedQueue{queueRow: row, storedSequence: row.LastSequence}
	}
	return queues, err
}

// hasRoom counts the unfinished commands only when the cheap bound says no.
func (s *Store) hasRoom(ctx context.Context, queue *lockedQueue, commands int, maxUnfinished int64) (bool, error) {
	fits := func() bool { return queue.LastSequence+int64(commands)-queue.FinishedFloor <= maxUnfinished }
	if fits() || queue.counted {
		return fits(), nil
	}
	unfinished, err := s.CountUnfinished(ctx, queue.ClusterName, queue.storedSequence)
	if err != nil {
		return false, err
	}
	queue.FinishedFloor, queue.counted = queue.storedSequence-unfinished, true
	return fits(), s.write(ctx).Model(&queueRow{ClusterName: queue.ClusterName}).Update("finished_floor", queue.FinishedFloor).Error
}

type idempotencyKey struct{ clusterName, key string }

type enqueuePlan struct {
	store         *Store
	maxUnfinished int64
	queues        map[string]*lockedQueue
	// keys holds the keyed commands that this transaction adds.
	keys  map[idempotencyKey]*Command
	added []*Command
}

func (p *enqueuePlan) decide(ctx context.Context, submission *Submission) error {
	submission.Decided = true
	queue := p.queues[submission.ClusterName]
	if queue == nil {
		submission.Err = ErrNotFound
		return nil
	}
	fresh, err := p.withoutRepeats(ctx, submission)
	if errors.Is(err, ErrIdempotency) {
		submission.Err = err
		return nil
	}
	if err != nil || len(fresh) == 0 {
		return err
	}
	if room, err := p.store.hasRoom(ctx, queue, len(fresh), p.maxUnfinished); !room || err != nil {
		submission.Err = &QueueFullError{ClusterName: submission.ClusterName}
		return err
	}
	for _, command := range fresh {
		queue.LastSequence++
		command.Sequence = queue.LastSequence
		if command.IdempotencyKey != nil {
			p.keys[idempotencyKey{command.ClusterName, *command.IdempotencyKey}] = command
		}
	}
	submission.Added, p.added = fresh, append(p.added, fresh...)
	submission.Revisions = Revisions{AdminConfig: queue.AdminConfigRevision, QuotaRBAC: queue.QuotaRbacRevision}
	return nil
}

func (p *enqueuePlan) withoutRepeats(ctx context.Context, submission *Submission) (fresh []*Command, err error) {
	for i, command := range submission.Commands {
		first, err := p.firstWithKey(ctx, command, fresh)
		switch {
		case errors.Is(err, ErrNotFound):
			fresh = append(fresh, command)
		case err != nil:
			return nil, err
		case !bytes.Equal(first.RequestHash, command.RequestHash):
			return nil, ErrIdempotency
		default:
			submission.Commands[i] = first
		}
	}
	return fresh, nil
}

func (p *enqueuePlan) firstWithKey(ctx context.Context, command *Command, siblings []*Command) (*Command, error) {
	if command.IdempotencyKey == nil {
		return nil, ErrNotFound
	}
	key := *command.IdempotencyKey
	if i := slices.IndexFunc(siblings, func(c *Command) bool { return c.IdempotencyKey != nil && *c.IdempotencyKey == key }); i >= 0 {
		return siblings[i], nil
	}
	if first := p.keys[idempotencyKey{command.ClusterName, key}]; first != nil {
		return first, nil
	}
	return one[Command](p.store.read(ctx).Omit("payload").Where("idempotency_key = ? AND cluster_name = ?", key, command.ClusterName))
}

func (p *enqueuePlan) write(ctx context.Context) error {
	for _, queue := range p.queues {
		if queue.LastSequence == queue.storedSequence {
			continue
		}
		err := p.store.write(ctx).Exec("UPDATE tunnel_queue SET last_sequence = ? WHERE cluster_name = ?", queue.LastSequence, queue.ClusterName).Error
		if err != nil {
			return err
		}
	}
	var trail []AuditEntry
	for _, command := range p.added {
		if command.Actor != "" {
			trail = append(trail, AuditEntry{
				Actor: command.Actor, Action: ActionEnqueue, ClusterName: command.ClusterName,
				Target: command.ID, Detail: describe(command),
			})
		}
	}
	if err := insert(p.store.write(ctx), p.added); err != nil {
		return err
	}
	return p.store.Audit(ctx, trail...)
}

func describe(command *Command) string {
	if command.Summary == "" {
		return string(command.Type)
	}
	return string(command.Type) + " " + command.Summary
}
