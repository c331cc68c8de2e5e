// Package queue accepts commands, stores their acks, and lets callers wait for the result.
package queue

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/appbahn/tunnel/platform/internal/batch"
	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/dispatch"
	"github.com/appbahn/tunnel/platform/internal/keyed"
	"github.com/appbahn/tunnel/platform/internal/metrics"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/wake"
	"github.com/appbahn/tunnel/protocol"
)

// maxGroupBytes bounds one commit, so that large commands do not hold up small ones for long.
const maxGroupBytes = 1 << 20

// Options are what the service needs.
type Options struct {
	Store     *store.Store
	Bus       *wake.Bus
	Hub       *dispatch.Hub
	Log       *slog.Logger
	Metrics   *metrics.Metrics
	Keepalive time.Duration

	MaxUnfinished, MaxPayloadBytes int64
	MaxObjects, MaxDepth           int
}

type enqueueGroup = batch.Group[*store.Submission, struct{}]

// Service is the command queue of all clusters.
type Service struct {
	Options
	enqueues  *enqueueGroup
	lanes     keyed.Values[*lane]
	laneSlots *semaphore.Weighted
	acks      *batch.Group[[]*store.Ack, struct{}]
	waiters   *waiters
}

// New returns the service, whose waits need Run.
func New(options Options) *Service {
	s := &Service{Options: options, waiters: newWaiters(options.Store), laneSlots: semaphore.NewWeighted(concurrentLanes)}
	s.enqueues = s.newEnqueueGroup(options.Store.TryEnqueue)
	s.acks = &batch.Group[[]*store.Ack, struct{}]{Flush: s.flushAcks, Size: ackBytes, MaxBytes: maxGroupBytes}
	options.Bus.Subscribe(s.waiters.wake)
	return s
}

// Run serves those who wait for a result until ctx ends, and then lets them go.
func (s *Service) Run(ctx context.Context) { s.waiters.run(ctx) }

// Expire ends the commands whose time is up, and erases what finished rollouts hold.
func (s *Service) Expire(ctx context.Context) error {
	names, err := s.Store.Expire(ctx, s.onlineSince())
	if err != nil {
		return err
	}
	s.Bus.Changed(names...)
	return s.Store.CloseRollouts(ctx)
}

func (s *Service) onlineSince() time.Time { return cluster.OnlineSince(s.Keepalive) }

func commandNotFound(id string) error {
	return refusal.New(protocol.CodeCommandNotFound, "there is no command %.80q", id)
}
