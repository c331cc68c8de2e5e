// Package dispatch runs the sessions that are open on this replica: it drains
// each cluster's queue into its stream, and keeps the heartbeats.
package dispatch

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/appbahn/tunnel/platform/internal/batch"
	"github.com/appbahn/tunnel/platform/internal/keyed"
	"github.com/appbahn/tunnel/platform/internal/metrics"
	"github.com/appbahn/tunnel/platform/internal/queue"
	"github.com/appbahn/tunnel/platform/internal/safetext"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/wake"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// offerBudget bounds the payloads that wait in memory for any stream.
	offerBudget = 64 << 20
	// concurrentPages is how many of the largest pages may be in memory at once.
	concurrentPages = 48
	// concurrentQueries is the share of the database pool that streams can hold, so that a rollout does not delay its own acks.
	concurrentQueries = 6
	// queryTimeout frees the loops from a database that has stopped answering.
	queryTimeout = 10 * time.Second
)

// Options are what a hub needs.
type Options struct {
	Store     *store.Store
	Bus       *wake.Bus
	Log       *slog.Logger
	Metrics   *metrics.Metrics
	Keepalive time.Duration
	// MaxPayloadBytes is the size of the largest command.
	MaxPayloadBytes int64
}

// Hub holds this replica's sessions, at most one for each cluster.
type Hub struct {
	Options
	signs   *recorder
	changed *batch.Set
	// opening keeps the order of sessions here equal to their order in the database.
	opening      keyed.Locks
	offerMemory  *semaphore.Weighted
	pageMemory   *semaphore.Weighted
	maxPageBytes int64
	smallPages   batch.Group[store.Backlog, store.BacklogPage]
	queries      *semaphore.Weighted
	readWarnings rate.Sometimes
	pacer        pacer

	mu       sync.RWMutex
	sessions map[string]*Session
	closed   bool
	open     sync.WaitGroup
}

// New returns a hub, whose heartbeats and wake-ups need Run.
func New(options Options) *Hub {
	h := &Hub{
		Options: options, signs: &recorder{store: options.Store, signs: map[string]store.Heartbeat{}},
		changed: batch.NewSet(), sessions: map[string]*Session{},
		offerMemory: semaphore.NewWeighted(offerBudget), maxPageBytes: pageBytes + options.MaxPayloadBytes,
		queries: semaphore.NewWeighted(concurrentQueries), readWarnings: rate.Sometimes{Interval: time.Minute},
	}
	h.pageMemory = semaphore.NewWeighted(concurrentPages * h.maxPageBytes)
	h.smallPages.Flush, h.smallPages.MaxBytes = h.readPages, smallPagesPerRead*smallPageBytes
	h.smallPages.Size = func(backlog store.Backlog) int { return backlog.MaxBytes }
	options.Bus.Subscribe(h.wake)
	return h
}

// Run keeps the sessions in step with the database until ctx ends, and then ends them.
func (h *Hub) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { h.watch(ctx) })
	loops.Go(func() { h.signs.run(ctx, min(250*time.Millisecond, h.Keepalive/8), h.Log) })
	loops.Wait()
	h.Close()
	h.signs.flush(context.WithoutCancel(ctx), h.Log)
}

// Close refuses new sessions and ends the open ones, telling each operator a
// different time to come back so that they do not all arrive at once.
func (h *Hub) Close() {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	sessions := h.all()
	spread := min(250*time.Millisecond+time.Duration(len(sessions))*10*time.Millisecond, 30*time.Second)
	for _, session := range sessions {
		session.end(&protocol.Disconnect{Reason: protocol.DisconnectShutdown, RetryAfterMs: 1 + rand.N(spread).Milliseconds()}) //nolint:gosec // Jitter is no secret.
	}
	h.open.Wait()
}

// Offer hands newly stored commands to their cluster's stream, saving it a
// read, and reports whether that stream is on this replica.
func (h *Hub) Offer(submission *queue.Submission) bool {
	session := h.session(submission.ClusterName)
	return session != nil && session.offer(submission)
}

// Acked makes room in the window of the cluster's stream, if that is here.
func (h *Hub) Acked(name string, commands int) {
	if session := h.session(name); session != nil {
		session.acked(commands)
	}
}

// Uplink notes that the cluster's operator can still reach the platform.
func (h *Hub) Uplink(name string) { h.signs.add(name, store.Heartbeat{Uplink: true}) }

// Delivered returns how far the stream on this replica has come, which the
// database learns a moment later.
func (h *Hub) Delivered(name string) int64 {
	if session := h.session(name); session != nil {
		return session.delivered.Load()
	}
	return 0
}

// Goodbye takes the cluster offline, unless a later session has begun.
func (h *Hub) Goodbye(ctx context.Context, end store.SessionEnd) error {
	ended, err := h.Store.EndSession(ctx, end)
	if ended {
		h.Log.Info("Operator said goodbye", "cluster", end.ClusterName, "reason", safetext.Clip(end.Reason, 256))
		h.Bus.Changed(end.ClusterName)
	}
	return err
}

func (h *Hub) wake(names []string) {
	for _, name := range names {
		if h.session(name) != nil {
			h.changed.Add(name)
		}
	}
}

func (h *Hub) session(name string) *Session {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.sessions[name]
}

func (h *Hub) all() []*Session {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Values(h.sessions))
}

// add reports false once the hub is closed.
func (h *Hub) add(session *Session) bool {
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		return false
	}
	earlier := h.sessions[session.cluster]
	h.sessions[session.cluster] = session
	h.open.Add(1)
	h.mu.Unlock()

	h.Metrics.Sessions.WithLabelValues(session.mode()).Inc()
	if earlier != nil {
		earlier.end(h.superseded())
	}
	return true
}

func (h *Hub) remove(session *Session) {
	h.mu.Lock()
	if h.sessions[session.cluster] == session {
		delete(h.sessions, session.cluster)
	}
	h.mu.Unlock()
	h.Metrics.Sessions.WithLabelValues(session.mode()).Dec()
	h.open.Done()
}

func (h *Hub) superseded() *protocol.Disconnect {
	return &protocol.Disconnect{Reason: protocol.DisconnectSuperseded, RetryAfterMs: h.Keepalive.Milliseconds()}
}
