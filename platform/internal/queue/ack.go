package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/uuidv7"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Ack stores one ack. A repeat succeeds and changes nothing.
func (s *Service) Ack(ctx context.Context, signer *store.Identity, ack protocol.Ack) error {
	result, err := s.AckAll(ctx, signer, []protocol.Ack{ack})
	switch {
	case err != nil:
		return err
	case len(result.Rejected) > 0:
		return refusal.Invalid("%s", result.Rejected[0].Reason)
	case len(result.Unknown) > 0:
		return commandNotFound(ack.CorrelationID)
	}
	return nil
}

// answer is a well-formed ack on its way to the database.
type answer struct {
	row      *store.Ack
	response protocol.Response
}

// AckAll stores a cluster's acks, and lists those that name no command of its own or are malformed.
func (s *Service) AckAll(ctx context.Context, signer *store.Identity, acks []protocol.Ack) (*protocol.BatchAckResponse, error) {
	result := &protocol.BatchAckResponse{Unknown: []string{}}
	answers, rows := make([]answer, 0, len(acks)), make([]*store.Ack, 0, len(acks))
	for i, ack := range acks {
		row := &store.Ack{ID: ack.CorrelationID, ClusterName: signer.Name}
		if err := setResponse(row, ack.Response); err != nil {
			if len(result.Rejected) < protocol.MaxRejections {
				result.Rejected = append(result.Rejected, protocol.Rejection{Index: i, Reason: err.Error()})
			}
		} else if !uuidv7.Valid(row.ID) {
			result.Unknown = append(result.Unknown, row.ID)
		} else {
			answers, rows = append(answers, answer{row, ack.Response}), append(rows, row)
		}
	}
	if len(rows) == 0 {
		return result, nil
	}
	if _, err := s.acks.Do(ctx, rows); err != nil {
		return nil, err
	}
	for _, answer := range answers {
		s.noteAck(ctx, answer)
	}
	unknown, err := s.settleTheRest(ctx, signer, slices.DeleteFunc(answers, func(a answer) bool { return a.row.Stored }))
	result.Unknown = append(result.Unknown, unknown...)
	return result, err
}

func setResponse(row *store.Ack, response protocol.Response) (err error) {
	if !response.Status.Known() {
		return fmt.Errorf("response.status must be Ok, InvalidArgument, PermissionDenied, NotFound, Conflict, "+
			"Unsupported, Timeout or InternalError, not %.40q", response.Status)
	}
	row.State = admin.StateFailed
	if response.Status == protocol.AckOk {
		row.State = admin.StateSucceeded
	}
	row.Response, err = json.Marshal(response)
	return err
}

func ackBytes(acks []*store.Ack) (bytes int) {
	for _, ack := range acks {
		bytes += len(ack.ID) + len(ack.Response)
	}
	return bytes
}

func (s *Service) flushAcks(ctx context.Context, requests [][]*store.Ack) ([]struct{}, error) {
	if err := s.Store.StoreAcks(ctx, slices.Concat(requests...)); err != nil {
		return nil, err
	}
	for _, acks := range requests {
		s.announceAcks(acks)
	}
	return make([]struct{}, len(requests)), nil
}

// announceAcks tells the waiters and the stream of one cluster, wherever they are.
func (s *Service) announceAcks(acks []*store.Ack) {
	stored := 0
	for _, ack := range acks {
		if ack.Stored {
			stored++
			s.waiters.resolve(ack.ID, outcome{Result: Result{State: ack.State, Response: ack.Response}})
		}
	}
	if stored > 0 {
		s.Hub.Acked(acks[0].ClusterName, stored)
		s.Bus.ChangedElsewhere(acks[0].ClusterName)
	}
}

func (s *Service) noteAck(ctx context.Context, a answer) {
	if !a.row.Stored {
		return
	}
	s.Metrics.CommandsAcked.WithLabelValues(string(a.response.Status)).Inc()
	s.Metrics.AckSeconds.Observe(time.Since(a.row.CreatedAt).Seconds())
	if a.response.Status != protocol.AckOk {
		s.Log.Info("Command failed", "cluster", a.row.ClusterName, "correlationId", a.row.ID, "status", a.response.Status)
	} else if s.Log.Enabled(ctx, slog.LevelDebug) {
		s.Log.Debug("Command succeeded", "cluster", a.row.ClusterName, "correlationId", a.row.ID)
	}
}

// settleTheRest sorts the acks that the group passed over into repeats, key rotations and unknown ids.
func (s *Service) settleTheRest(ctx context.Context, signer *store.Identity, answers []answer) (unknown []string, err error) {
	if len(answers) == 0 {
		return nil, nil
	}
	ids := make([]string, len(answers))
	for i, answer := range answers {
		ids[i] = answer.row.ID
	}
	commands, err := s.Store.Outcomes(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, answer := range answers {
		command := commands[answer.row.ID]
		switch {
		case command == nil || command.ClusterName != signer.Name:
			unknown = append(unknown, answer.row.ID)
		case command.Response != nil:
		case command.Type == protocol.CommandRotateKey:
			err = s.ackRotation(ctx, signer, answer)
		default:
			// It was locked, or its enqueue committed after the group's statement began.
			err = refusal.New(protocol.CodeUnavailable, "another transaction holds the command; send the ack again")
		}
		if err != nil {
			return nil, err
		}
	}
	return unknown, nil
}

// ackRotation stores the ack and the next key together, since the operator
// starts to use that key once the ack is stored.
func (s *Service) ackRotation(ctx context.Context, signer *store.Identity, a answer) error {
	var next cluster.NextKey
	if a.response.Status == protocol.AckOk {
		var err error
		if next, err = cluster.ParseNextKey(a.response.Payload); err != nil {
			a.response = protocol.Response{Status: protocol.AckInvalidArgument, Message: err.Error()}
			if err := setResponse(a.row, a.response); err != nil {
				return err
			}
		}
	}
	err := s.Store.Tx(ctx, func(tx *store.Store) error {
		if err := tx.StoreRotationAck(ctx, a.row); err != nil || !a.row.Stored || a.response.Status != protocol.AckOk {
			return err
		}
		return next.Store(ctx, tx, signer)
	})
	if errors.Is(err, store.ErrNotFound) {
		return commandNotFound(a.row.ID)
	}
	if err == nil {
		s.announceAcks([]*store.Ack{a.row})
		s.noteAck(ctx, a)
	}
	return err
}
