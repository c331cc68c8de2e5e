package queue

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// Enqueue stores commands for one cluster, all or none, and returns once they are on disk.
func (s *Service) Enqueue(ctx context.Context, clusterName string, requests ...Request) ([]*store.Command, error) {
	submission, err := s.submission(clusterName, requests)
	if err != nil || len(requests) == 0 {
		return nil, err
	}
	if lane, open := s.lanes.Peek(clusterName); !open || !lane.blocked.Load() {
		if _, err := s.enqueues.Do(ctx, submission); err != nil {
			return nil, err
		}
	}
	if !submission.Decided {
		if err := s.enqueueInLane(ctx, submission); err != nil {
			return nil, err
		}
	}
	return s.verdict(submission)
}

// EnqueueTx stores commands in a transaction of the embedding program.
func (s *Service) EnqueueTx(ctx context.Context, tx *sql.Tx, clusterName string, requests ...Request) ([]*store.Command, error) {
	return s.EnqueueIn(ctx, s.Store.Join(ctx, tx), clusterName, requests...)
}

// EnqueueIn stores commands in a transaction that has begun. Streams learn of
// them when it commits.
func (s *Service) EnqueueIn(ctx context.Context, tx *store.Store, clusterName string, requests ...Request) ([]*store.Command, error) {
	submission, err := s.submission(clusterName, requests)
	if err != nil {
		return nil, err
	}
	if err := tx.Enqueue(ctx, []*store.Submission{submission}, s.MaxUnfinished); err != nil {
		return nil, err
	}
	if err := s.Bus.ChangedOnCommit(ctx, tx, clusterName); err != nil {
		return nil, err
	}
	s.Metrics.CommandsEnqueued.Add(float64(len(submission.Added)))
	return s.verdict(submission)
}

func (s *Service) submission(clusterName string, requests []Request) (*store.Submission, error) {
	if protocol.ValidateClusterName(clusterName) != nil {
		return nil, cluster.Named(clusterName, store.ErrNotFound)
	}
	submission := &store.Submission{ClusterName: clusterName, Commands: make([]*store.Command, len(requests))}
	for i, request := range requests {
		var err error
		if submission.Commands[i], err = s.prepare(clusterName, request); err != nil {
			return nil, err
		}
	}
	return submission, nil
}

func (s *Service) verdict(submission *store.Submission) ([]*store.Command, error) {
	if submission.Err != nil {
		return nil, cluster.Named(submission.ClusterName, s.explain(submission.Err))
	}
	return submission.Commands, nil
}

func (s *Service) explain(err error) error {
	if errors.Is(err, store.ErrIdempotency) {
		return refusal.New(protocol.CodeIdempotency, "%v", err)
	}
	if full, ok := errors.AsType[*store.QueueFullError](err); ok {
		return refusal.Retry(protocol.CodeQueueFull, 5*time.Second,
			"cluster %s is at the limit of %d unfinished commands (Config.Limits.UnfinishedCommands)", full.ClusterName, s.MaxUnfinished)
	}
	return err
}

func (s *Service) newEnqueueGroup(write func(context.Context, []*store.Submission, int64) error) *enqueueGroup {
	return &enqueueGroup{
		MaxBytes: maxGroupBytes,
		Size:     func(submission *store.Submission) int { return int(submission.PayloadBytes()) },
		Flush: func(ctx context.Context, submissions []*store.Submission) ([]struct{}, error) {
			if err := write(ctx, submissions, s.MaxUnfinished); err != nil {
				return nil, err
			}
			s.announce(ctx, submissions)
			return make([]struct{}, len(submissions)), nil
		},
	}
}

// announce runs before the group's next commit, so that streams are offered commands in order.
func (s *Service) announce(ctx context.Context, submissions []*store.Submission) {
	debug := s.Log.Enabled(ctx, slog.LevelDebug)
	for _, submission := range submissions {
		if len(submission.Added) == 0 {
			continue
		}
		if !s.Hub.Offer(submission) {
			s.Bus.Changed(submission.ClusterName)
		}
		s.Metrics.CommandsEnqueued.Add(float64(len(submission.Added)))
		for _, command := range submission.Added {
			if command.Actor != "" || debug {
				s.logAccepted(ctx, command)
			}
		}
	}
}

// logAccepted keeps a program's own traffic out of the default log.
func (s *Service) logAccepted(ctx context.Context, command *store.Command) {
	level := slog.LevelDebug
	if command.Actor != "" {
		level = slog.LevelInfo
	}
	s.Log.Log(ctx, level, "Command accepted",
		"cluster", command.ClusterName, "correlationId", command.ID, "type", command.Type, "actor", command.Actor)
}
