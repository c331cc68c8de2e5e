// Package queue is the command queue of every cluster. It checks and stores
// commands, stores their acks, and lets callers wait for a result. A call returns
// only after its commit, and concurrent calls share one.
//
// A command passes through validate.go, enqueue.go and admit.go on its way in,
// and through ack.go and wait.go once its cluster has answered.
package queue

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/appbahn/tunnel/platform/internal/batch"
	"github.com/appbahn/tunnel/platform/internal/cluster"
	"github.com/appbahn/tunnel/platform/internal/keyed"
	"github.com/appbahn/tunnel/platform/internal/metrics"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// maxGroupBytes bounds one commit, so that large commands do not hold up small ones for long.
const maxGroupBytes = 1 << 20

// Streams are the streams that are open on this replica. Telling them saves a
// read, and nothing depends on it.
type Streams interface {
	// Offer hands over new commands, and reports whether their cluster's stream is here.
	Offer(*Submission) bool
	// Acked says that so many of a cluster's commands have got their first ack.
	Acked(clusterName string, commands int)
	// Delivered returns the last sequence number written to a cluster's stream, or 0.
	Delivered(clusterName string) int64
}

// Bus carries wake-ups between replicas; see package wake.
type Bus interface {
	Subscribe(changed func(clusterNames []string))
	Changed(clusterNames ...string)
	ChangedElsewhere(clusterNames ...string)
	ChangedOnCommit(ctx context.Context, tx *store.Store, clusterName string) error
}

// Config holds the queue's limits and hooks.
type Config struct {
	// Keepalive is the keepalive interval, which tells whether a cluster is online.
	Keepalive time.Duration
	// MaxUnfinished bounds each cluster's queue, and the others bound one payload.
	MaxUnfinished, MaxPayloadBytes int64
	MaxObjects, MaxDepth           int
	// AckHooks has the command types whose acks change more than their command.
	AckHooks map[protocol.CommandType]AckHook
}

// Service is the command queue of all clusters.
type Service struct {
	store   *store.Store
	bus     Bus
	streams Streams
	metrics *metrics.Metrics
	log     *slog.Logger
	config  Config

	enqueues  *enqueueGroup
	lanes     keyed.Values[*lane]
	laneSlots *semaphore.Weighted
	acks      *batch.Group[[]*store.Ack, struct{}]
	// hookedTypes are the keys of Config.AckHooks.
	hookedTypes []string
	waiters     *waiters
}

// New returns the service, whose waits need Run.
func New(db *store.Store, bus Bus, streams Streams, m *metrics.Metrics, log *slog.Logger, config Config) *Service {
	s := &Service{
		store: db, bus: bus, streams: streams, metrics: m, log: log, config: config,
		laneSlots: semaphore.NewWeighted(concurrentLanes), waiters: newWaiters(db.Outcomes),
	}
	s.enqueues = s.newEnqueueGroup(s.tryAdmit)
	s.acks = &batch.Group[[]*store.Ack, struct{}]{Flush: s.flushAcks, Size: ackBytes, MaxBytes: maxGroupBytes}
	for commandType := range config.AckHooks {
		s.hookedTypes = append(s.hookedTypes, string(commandType))
	}
	bus.Subscribe(s.waiters.wake)
	return s
}

// Run serves those who wait for a result until ctx ends, and then lets them go.
func (s *Service) Run(ctx context.Context) { s.waiters.run(ctx) }

// Expire ends the commands whose time is up.
func (s *Service) Expire(ctx context.Context) error {
	names, err := s.store.Expire(ctx, cluster.OnlineSince(s.config.Keepalive))
	if err != nil {
		return err
	}
	s.bus.Changed(names...)
	return nil
}

// CommandNotFound returns the refusal for an id that names no command.
func CommandNotFound(id string) error {
	return refusal.New(protocol.CodeCommandNotFound, "there is no command %.80q", id)
}
