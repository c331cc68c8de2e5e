package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/appbahn/tunnel/platform/internal/store"
)

// recorder gathers the signs of life of all clusters, to write them in one statement.
type recorder struct {
	store *store.Store
	mu    sync.Mutex
	signs map[string]store.Heartbeat
}

func (r *recorder) add(name string, seen store.Heartbeat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	earlier := r.signs[name]
	r.signs[name] = store.Heartbeat{
		LiveSession: cmp.Or(seen.LiveSession, earlier.LiveSession),
		Uplink:      seen.Uplink || earlier.Uplink,
		Delivered:   max(seen.Delivered, earlier.Delivered),
	}
}

func (r *recorder) run(ctx context.Context, interval time.Duration, log *slog.Logger) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			r.flush(ctx, log)
		}
	}
}

func (r *recorder) flush(ctx context.Context, log *slog.Logger) {
	r.mu.Lock()
	signs := r.signs
	r.signs = map[string]store.Heartbeat{}
	r.mu.Unlock()
	if len(signs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := r.store.RecordHeartbeats(ctx, signs); err != nil {
		log.Debug("Could not write heartbeats", "error", err)
		// A heartbeat written late would be a false one, but what was delivered stays true.
		for name, seen := range signs {
			if seen.Delivered > 0 {
				r.add(name, store.Heartbeat{Delivered: seen.Delivered})
			}
		}
	}
}
