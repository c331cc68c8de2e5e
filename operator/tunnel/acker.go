package tunnel

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
)

const (
	maxAcksPerBatch = 1000
	// ackOverhead is the JSON around an ack's id, message and payload.
	ackOverhead = 128
	// A second request keeps one slow reply from delaying every ack. More only
	// pay when they would not shrink the batches.
	eagerSenders  = 2
	batchSenders  = 4
	worthASender  = 128
	singleSenders = 16
)

// acker sends acks until they are stored. It has no timer: an ack leaves at
// once if a sender is free, and otherwise with all that gathered meanwhile.
type acker struct {
	*Client
	lifetime context.Context
	// batching is whether the platform offers batch acks.
	batching    atomic.Bool
	reconnected signal

	mu      sync.Mutex
	waiting []*task
	senders int
	stopped bool
}

func (a *acker) add(t *task) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting = append(a.waiting, t)
	if !a.stopped && a.senders < a.sendersWanted() {
		a.senders++
		a.background.Go(a.send)
	}
}

// stop keeps a handler that returns after the shutdown from starting a sender.
func (a *acker) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
}

func (a *acker) sendersWanted() int {
	switch {
	case !a.batching.Load():
		return singleSenders
	case len(a.waiting) >= worthASender:
		return batchSenders
	}
	return eagerSenders
}

func (a *acker) send() {
	// Handlers that are ready to run finish first, and their acks share the request.
	runtime.Gosched()
	retry := backoff.Backoff{First: 100 * time.Millisecond, Cap: 5 * time.Second}
	for batch := a.take(); len(batch) > 0; batch = a.take() {
		first, firstTry := batch[0].CorrelationID, batch[0].failures == 0
		again, err := a.deliver(batch)
		a.putBack(again)
		if err == nil {
			retry.Reset()
			continue
		}
		if a.lifetime.Err() == nil && firstTry {
			a.log.Warn("cannot deliver an ack yet", "correlationId", first, "error", err)
		}
		backoff.Sleep(a.lifetime, max(retry.Next(), retryAfter(err)), a.reconnected)
	}
}

// take returns the next request's acks. With none, the sender must end.
func (a *acker) take() []*task {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.waiting) == 0 || a.lifetime.Err() != nil {
		a.senders--
		return nil
	}
	count, size := 1, a.waiting[0].ackSize()
	for a.batching.Load() && !a.waiting[0].alone && count < min(len(a.waiting), maxAcksPerBatch) {
		next := a.waiting[count]
		if size += next.ackSize(); next.alone || size > a.config.MaxUploadBytes {
			break
		}
		count++
	}
	batch := slices.Clone(a.waiting[:count])
	clear(a.waiting[:count])
	a.waiting = a.waiting[count:]
	return batch
}

// putBack queues acks last, so that one which keeps failing blocks no others.
func (a *acker) putBack(tasks []*task) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting = append(a.waiting, tasks...)
}

func (t *task) ackSize() int {
	return ackOverhead + len(t.CorrelationID) + len(t.response.Message) + len(t.response.Payload)
}
