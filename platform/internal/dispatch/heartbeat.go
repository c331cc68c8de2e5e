package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/appbahn/tunnel/platform/internal/store"
)

// heartbeats gathers the heartbeats of all clusters, to store them in one statement.
type heartbeats struct {
	store func(context.Context, map[string]store.Heartbeat) error
	log   *slog.Logger

	mu      sync.Mutex
	pending map[string]store.Heartbeat
}

// add merges a heartbeat with the cluster's pending one.
func (h *heartbeats) add(cluster string, beat store.Heartbeat) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pending == nil {
		h.pending = map[string]store.Heartbeat{}
	}
	earlier := h.pending[cluster]
	h.pending[cluster] = store.Heartbeat{
		LiveSession: cmp.Or(beat.LiveSession, earlier.LiveSession),
		Uplink:      beat.Uplink || earlier.Uplink,
		Delivered:   max(beat.Delivered, earlier.Delivered),
	}
}

// run flushes at each interval until ctx ends.
func (h *heartbeats) run(ctx context.Context, interval time.Duration) {
	wait.NonSlidingUntilWithContext(ctx, h.flush, interval)
}

// flush stores what is pending. After a failure it keeps only how far delivery
// has come, since a heartbeat that is stored late would be a false one.
func (h *heartbeats) flush(ctx context.Context) {
	h.mu.Lock()
	pending := h.pending
	h.pending = nil
	h.mu.Unlock()
	if len(pending) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := h.store(ctx, pending); err != nil {
		h.log.Debug("Could not write heartbeats", "error", err)
		for cluster, beat := range pending {
			if beat.Delivered > 0 {
				h.add(cluster, store.Heartbeat{Delivered: beat.Delivered})
			}
		}
	}
}
