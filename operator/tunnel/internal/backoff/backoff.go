// Package backoff spaces out retries, so that clients that failed together do
// not come back together.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff gives delays that double from First up to Cap.
type Backoff struct {
	First, Cap time.Duration
	last       time.Duration
}

// Next returns the delay after one more failure.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(b.First, 2*b.last), b.Cap)
	return Jitter(b.last)
}

// Reset starts again from First.
func (b *Backoff) Reset() { b.last = 0 }

// Jitter returns a time between half of limit and limit.
func Jitter(limit time.Duration) time.Duration {
	return limit - rand.N(limit/2+1)
}

// Sleep waits for the delay, or less if wake fires. It reports false once ctx
// has ended. A nil wake never fires.
func Sleep(ctx context.Context, delay time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
