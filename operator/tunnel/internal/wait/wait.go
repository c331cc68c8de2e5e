// Package wait holds the ways in which the client's parts wait: for a backoff,
// for a time, and for each other.
package wait

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff returns delays whose upper bound doubles from first up to limit.
// Each is between half of its bound and the bound, so that clients that failed
// together do not come back together.
func Backoff(first, limit time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     min(first, limit) / 4 * 3,
		MaxInterval:         limit / 4 * 3,
		Multiplier:          2,
		RandomizationFactor: 1.0 / 3,
	}
}

// Jitter returns a random time between half of limit and limit.
func Jitter(limit time.Duration) time.Duration { return Backoff(limit, limit).NextBackOff() }

// Retry calls try until it returns nil or a [backoff.Permanent] error, or ctx
// ends. There is no limit on the time that this takes.
func Retry(ctx context.Context, delays backoff.BackOff, try func() error) error {
	operation := func() (struct{}, error) { return struct{}{}, try() }
	_, err := backoff.Retry(ctx, operation, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0))
	return err
}

// Forever is a delay that only a wake-up or the end of a context cuts short.
const Forever = 100 * 365 * 24 * time.Hour

// Sleep waits for the delay, or less if wake is raised. It reports false once
// ctx has ended. wake may be nil.
func Sleep(ctx context.Context, delay time.Duration, wake Signal) bool {
	select {
	case <-time.After(delay):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal wakes one goroutine, which receives from it.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks. Raises that nobody has seen yet count as one.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
