// Package janitor ends commands whose time is up and deletes what is past its
// retention. Every replica runs one; the work is safe to repeat.
package janitor

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/store"
)

const stepTimeout = 30 * time.Second

// Janitor holds the settings of the two loops.
type Janitor struct {
	Store  *store.Store
	Log    *slog.Logger
	Expire func(context.Context) error
	// Retention is for final commands and status events.
	Retention      time.Duration
	AuditRetention time.Duration
	PendingKeyTTL  time.Duration
}

// Run works until ctx ends.
func (j *Janitor) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() {
		j.every(ctx, time.Second, func() error {
			return inSteps(ctx, func(ctx context.Context) (bool, error) { return false, j.Expire(ctx) })
		})
	})
	loops.Go(func() {
		interval := min(j.Retention/2, j.AuditRetention/2, j.PendingKeyTTL/2, time.Minute)
		j.every(ctx, max(interval, 100*time.Millisecond), func() error { return j.prune(ctx) })
	})
	loops.Wait()
}

func (j *Janitor) every(ctx context.Context, interval time.Duration, work func() error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		// An outage is reported by the requests that it fails.
		if err := work(); err != nil && !store.IsUnavailable(err) && ctx.Err() == nil {
			j.Log.Error("Housekeeping failed", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (j *Janitor) prune(ctx context.Context) error {
	now, cursor := dbtime.Now(), ""
	cutoff := now.Add(-j.Retention)
	for _, step := range []func(context.Context) (bool, error){
		func(ctx context.Context) (more bool, err error) {
			cursor, err = j.Store.PruneCommands(ctx, cutoff, cursor)
			return cursor != "", err
		},
		func(ctx context.Context) (bool, error) { return j.Store.PruneRollout(ctx, cutoff) },
		func(ctx context.Context) (bool, error) {
			return j.Store.PruneRecords(ctx, store.Cutoffs{Events: cutoff, Audit: now.Add(-j.AuditRetention), OfferedKeys: now.Add(-j.PendingKeyTTL)})
		},
		func(ctx context.Context) (bool, error) { return false, j.Store.PruneUnclaimedClusters(ctx) },
	} {
		if err := inSteps(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// inSteps repeats step while there is more, resting several times as long as
// each took, so that a large deletion leaves the database to live traffic.
func inSteps(ctx context.Context, step func(context.Context) (more bool, err error)) error {
	for {
		began := time.Now()
		stepCtx, cancel := context.WithTimeout(ctx, stepTimeout)
		more, err := step(stepCtx)
		cancel()
		if err != nil || !more {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(8 * time.Since(began)):
		}
	}
}
