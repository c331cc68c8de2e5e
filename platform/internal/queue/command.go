package queue

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/paging"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Submit enqueues an admin's command, and waits up to wait for it to be final.
func (s *Service) Submit(ctx context.Context, clusterName string, request Request, wait time.Duration) (*admin.Command, error) {
	stored, err := s.Enqueue(ctx, clusterName, request)
	if err != nil {
		return nil, err
	}
	command := s.view(store.CommandDetail{Command: *stored[0]})
	if wait > 0 && !command.State.Final() {
		s.hold(ctx, command.CorrelationID, wait)
		// The command is stored, so a failure from here on must not look like a refusal.
		if latest, err := s.read(ctx, command.CorrelationID); err == nil {
			command = s.view(*latest)
		}
	}
	return &command, nil
}

// Get returns a command once it is final or wait has passed.
func (s *Service) Get(ctx context.Context, id string, wait time.Duration) (*admin.Command, error) {
	row, err := s.read(ctx, id)
	if err == nil && wait > 0 && !row.State.Final() {
		s.hold(ctx, id, wait)
		row, err = s.read(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	command := s.view(*row)
	command.Payload = shownPayload(row.Type, row.Payload)
	return &command, nil
}

// hold returns early for any reason, which the read that follows then shows.
func (s *Service) hold(ctx context.Context, id string, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_, _ = s.Await(ctx, id)
}

func (s *Service) read(ctx context.Context, id string) (*store.CommandDetail, error) {
	row, err := s.Store.Command(ctx, id)
	if err == nil && !row.State.Final() && row.Overdue(time.Now()) {
		if err = s.Expire(ctx); err == nil {
			row, err = s.Store.Command(ctx, id)
		}
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, commandNotFound(id)
	}
	return row, err
}

// Cancel stops delivery of a command that is not final.
func (s *Service) Cancel(ctx context.Context, actor, id string) (*admin.Command, error) {
	var clusters []string
	err := s.Store.Tx(ctx, func(tx *store.Store) (err error) {
		if clusters, err = tx.Cancel(ctx, id, s.onlineSince()); err != nil || len(clusters) == 0 {
			return err
		}
		return tx.Audit(ctx, store.AuditEntry{Actor: actor, Action: "command.cancel", ClusterName: clusters[0], Target: id})
	})
	if err != nil {
		return nil, err
	}
	s.Bus.Changed(clusters...)
	return s.Get(ctx, id, 0)
}

// List returns a cluster's queue and its history.
func (s *Service) List(ctx context.Context, clusterName string, filter admin.CommandFilter, page admin.Page) (*admin.List[admin.Command], error) {
	if _, err := s.Store.Cluster(ctx, clusterName); err != nil {
		return nil, cluster.Named(clusterName, err)
	}
	rows, err := s.Store.ListCommands(ctx, clusterName, filter, page)
	return paging.Map(rows, func(row store.CommandDetail) admin.Command { return s.listedView(row, filter) }), err
}

// listedView keeps the state that a row was chosen for, although this replica
// may know of a delivery that the database does not have yet.
func (s *Service) listedView(row store.CommandDetail, filter admin.CommandFilter) admin.Command {
	command := s.view(row)
	if filter.State != "" {
		command.State = filter.State
	}
	return command
}

func (s *Service) view(row store.CommandDetail) admin.Command {
	command := admin.Command{
		CorrelationID: row.ID, ClusterName: row.ClusterName, Type: row.Type, Sequence: row.Sequence, State: row.State,
		Summary: row.Summary, MayStillRun: row.MayStillRun, Actor: row.Actor, CreatedAt: row.CreatedAt.UTC(),
		ExpiresAt: dbtime.OrZero(row.ExpiresAt), FinishedAt: dbtime.OrZero(row.FinishedAt),
	}
	if row.State == admin.StateQueued && row.Sequence <= max(row.DeliveredSequence, s.Hub.Delivered(row.ClusterName)) {
		command.State = admin.StateDelivered
	}
	if row.RolloutID != nil {
		command.RolloutID = *row.RolloutID
	}
	if response := new(protocol.Response); json.Unmarshal(row.Response, response) == nil {
		command.Response = shownResponse(row.Type, response)
	}
	return command
}
