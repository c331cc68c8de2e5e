package queue

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/longpoll"
	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// CreateRollout stores a command for every approved cluster that matches, or
// for none. A blank selector needs all.
func (s *Service) CreateRollout(ctx context.Context, selectorText string, all bool, request Request, wait time.Duration) (*admin.Rollout, error) {
	selector, err := cluster.ParseSelector(selectorText)
	if err != nil {
		return nil, err
	}
	if (selector == nil) != all {
		return nil, refusal.Invalid("give either a selector or all: true")
	}
	command, err := s.prepare("", request)
	if err != nil {
		return nil, err
	}
	canonical := ""
	if selector != nil {
		canonical = selector.String()
	}
	// A retry gets its first result even if the labels have changed since.
	rollout, err := s.earlierRollout(ctx, command, canonical)
	if errors.Is(err, store.ErrNotFound) {
		rollout, err = s.storeRollout(ctx, command, canonical, store.ClusterQuery{Status: protocol.StatusApproved, Selector: selector})
	}
	if err != nil {
		return nil, s.explain(err)
	}
	// The rollout is stored, so a failure from here on must not look like a refusal.
	if latest, err := s.GetRollout(ctx, rollout.ID, wait); err == nil {
		return latest, nil
	}
	return new(rolloutView(*rollout, admin.Progress{Waiting: rollout.Total})), nil
}

func (s *Service) earlierRollout(ctx context.Context, command *store.Command, selector string) (*store.Rollout, error) {
	if command.IdempotencyKey == nil {
		return nil, store.ErrNotFound
	}
	rollout, err := s.Store.RolloutByKey(ctx, *command.IdempotencyKey)
	if err == nil && (rollout.Selector != selector || !bytes.Equal(rollout.RequestHash, command.RequestHash)) {
		return nil, store.ErrIdempotency
	}
	return rollout, err
}

func (s *Service) storeRollout(ctx context.Context, command *store.Command, selector string, query store.ClusterQuery) (*store.Rollout, error) {
	names, err := s.Store.ClusterNames(ctx, query)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, refusal.New(protocol.CodeNotFound, "no approved cluster matches the selector %q", selector)
	}
	rollout, err := s.Store.CreateRollout(ctx, command, selector, names, s.MaxUnfinished)
	if errors.Is(err, store.ErrExists) {
		return s.earlierRollout(ctx, command, selector)
	}
	if err != nil {
		return nil, err
	}
	s.Bus.Changed(names...)
	s.Metrics.CommandsEnqueued.Add(float64(rollout.Total))
	s.Log.Info("Rollout accepted", "rollout", rollout.ID, "clusters", rollout.Total, "type", rollout.Type, "actor", rollout.Actor)
	return rollout, nil
}

func (s *Service) rollout(ctx context.Context, id string) (*store.Rollout, error) {
	rollout, err := s.Store.Rollout(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, refusal.NotFound("rollout", id)
	}
	return rollout, err
}

// GetRollout returns a rollout once it is done or wait has passed.
func (s *Service) GetRollout(ctx context.Context, id string, wait time.Duration) (*admin.Rollout, error) {
	rollout, err := s.rollout(ctx, id)
	if err != nil {
		return nil, err
	}
	var view admin.Rollout
	err = longpoll.Hold(ctx, wait, s.waiters.stopped, func() (bool, error) {
		progress, err := s.Store.Progress(ctx, []string{id}, s.onlineSince())
		view = rolloutView(*rollout, progress[id])
		return view.Done, err
	})
	if err != nil {
		return nil, err
	}
	return &view, nil
}

// ListRollouts returns rollouts, newest first.
func (s *Service) ListRollouts(ctx context.Context, page admin.Page) (*admin.List[admin.Rollout], error) {
	rows, err := s.Store.ListRollouts(ctx, page)
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(rows.Items))
	for i, row := range rows.Items {
		ids[i] = row.ID
	}
	progress, err := s.Store.Progress(ctx, ids, s.onlineSince())
	return paging.Map(rows, func(row store.Rollout) admin.Rollout { return rolloutView(row, progress[row.ID]) }), err
}

// ListRolloutCommands returns a rollout's commands by cluster name, and its
// totals as of the same instant.
func (s *Service) ListRolloutCommands(ctx context.Context, id string, filter admin.CommandFilter, page admin.Page) (*admin.RolloutPage, error) {
	rollout, err := s.rollout(ctx, id)
	if err != nil {
		return nil, err
	}
	rows, progress, err := s.Store.RolloutPage(ctx, id, filter, s.onlineSince(), page)
	if err != nil {
		return nil, err
	}
	commands := paging.Map(rows, func(row store.CommandDetail) admin.RolloutCommand {
		return admin.RolloutCommand{Command: s.listedView(row, filter), ClusterOnline: row.ClusterOnline}
	})
	return &admin.RolloutPage{List: *commands, Rollout: new(rolloutView(*rollout, progress))}, nil
}

// CancelRollout cancels a rollout's unfinished commands.
func (s *Service) CancelRollout(ctx context.Context, actor, id string) (*admin.Rollout, error) {
	if _, err := s.rollout(ctx, id); err != nil {
		return nil, err
	}
	var clusters []string
	err := s.Store.Tx(ctx, func(tx *store.Store) (err error) {
		if clusters, err = tx.CancelRollout(ctx, id, s.onlineSince()); err != nil || len(clusters) == 0 {
			return err
		}
		return tx.Audit(ctx, store.AuditEntry{Actor: actor, Action: "rollout.cancel", Target: id})
	})
	if err != nil {
		return nil, err
	}
	s.Bus.Changed(clusters...)
	return s.GetRollout(ctx, id, 0)
}

func rolloutView(row store.Rollout, p admin.Progress) admin.Rollout {
	p.Total = row.Total
	p.Removed = p.Total - p.Waiting - p.Running - p.Succeeded - p.Failed - p.Expired - p.Cancelled
	return admin.Rollout{
		ID: row.ID, Selector: row.Selector, Type: row.Type, Summary: row.Summary, Actor: row.Actor,
		CreatedAt: row.CreatedAt.UTC(), Progress: p, Done: p.Waiting+p.Running == 0,
	}
}
