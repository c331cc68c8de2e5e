package tunnel

import (
	"context"
	"sync"

	"github.com/appbahn/tunnel/operator/tunnel/internal/order"
)

// Past either bound the stream is not read, and the backlog stays with the
// platform.
const (
	maxOpenTasks = 8192
	maxOpenBytes = 16 << 20
)

// queue holds commands from their arrival until their acks are stored, starts
// each when its turn has come, and drops repeats.
type queue struct {
	*Client
	// lifetime is the context of handlers, which outlasts the session.
	lifetime context.Context
	shrunk   signal

	mu        sync.Mutex
	open      map[string]*task
	openBytes int
	finished  finishedIDs
	table     order.Table[*task]
	ready     []*task
	abandoned []*task
	workers   int
	// idleWorkers have been started and have not yet looked for a task.
	idleWorkers int
	paused      bool
}

func newQueue(c *Client) *queue {
	return &queue{Client: c, shrunk: newSignal(), open: map[string]*task{}}
}

// add waits for room, unless ctx ends first.
func (q *queue) add(ctx context.Context, t *task) error {
	for !q.tryAdd(t) {
		select {
		case <-q.shrunk:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (q *queue) tryAdd(t *task) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open[t.CorrelationID] != nil || q.finished.has(t.CorrelationID) {
		return true
	}
	if len(q.open) >= maxOpenTasks || q.openBytes >= maxOpenBytes {
		return false
	}
	q.open[t.CorrelationID] = t
	q.openBytes += t.size
	t.ticket.Owner = t
	if q.table.Acquire(&t.ticket) {
		q.makeReady(t)
	}
	return true
}

func (q *queue) makeReady(t *task) {
	q.ready = append(q.ready, t)
	q.startWorkers()
}

// startWorkers keeps one worker on its way while tasks are ready. Each starts
// the next when it takes a task, so quick handlers share a few goroutines and
// slow ones get one each.
func (q *queue) startWorkers() {
	if !q.paused && len(q.ready) > 0 && q.idleWorkers == 0 && q.workers < q.config.Concurrency {
		q.workers++
		q.idleWorkers++
		go q.work()
	}
}

func (q *queue) work() {
	for t := q.take(true); t != nil; t = q.take(false) {
		q.execute(t)
	}
}

func (q *queue) take(first bool) *task {
	q.mu.Lock()
	defer q.mu.Unlock()
	if first {
		q.idleWorkers--
	}
	if q.paused || len(q.ready) == 0 {
		q.workers--
		return nil
	}
	t := q.ready[0]
	q.ready[0], q.ready = nil, q.ready[1:]
	t.begun = true
	q.startWorkers()
	return t
}

// setPaused keeps commands from starting, or lets them again.
func (q *queue) setPaused(paused bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = paused
	q.startWorkers()
}

// dropWaiting forgets what has not begun when its session ends. The next
// session sends it again, unless it was cancelled or ran elsewhere meanwhile.
func (q *queue) dropWaiting() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ready = nil
	q.table.DropWaiters()
	for _, t := range q.abandoned {
		q.table.Release(&t.ticket, q.makeReady)
	}
	q.abandoned = nil
	for _, t := range q.open {
		if !t.begun {
			q.remove(t)
			q.table.Release(&t.ticket, q.makeReady)
		}
	}
}

func (q *queue) remove(t *task) {
	delete(q.open, t.CorrelationID)
	q.openBytes -= t.size
	q.shrunk.raise()
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.open)
}

// awaitEmpty returns how many commands were still open when ctx ended.
func (q *queue) awaitEmpty(ctx context.Context) int {
	for q.length() > 0 && ctx.Err() == nil {
		select {
		case <-q.shrunk:
		case <-ctx.Done():
		}
	}
	return q.length()
}
