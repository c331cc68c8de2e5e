package queue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/appbahn/tunnel/platform/internal/batch"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/uuidv7"
	"github.com/appbahn/tunnel/protocol/admin"
)

// Result is how a command ended.
type Result struct {
	State admin.CommandState
	// Response is the ack as JSON, and nil if none came.
	Response []byte
}

// Await returns a command's result once it is final, on whichever replica that happens.
func (s *Service) Await(ctx context.Context, id string) (Result, error) {
	if !uuidv7.Valid(id) {
		return Result{}, commandNotFound(id)
	}
	w := s.waiters.join(id)
	defer s.waiters.leave(id, w)
	select {
	case <-w.done:
		return w.Result, w.err
	case <-ctx.Done():
		return Result{}, ctx.Err()
	case <-s.waiters.stopped:
		return Result{}, refusal.ErrShuttingDown
	}
}

type outcome struct {
	Result
	err error
}

// waiter stands for everyone who waits for one command.
type waiter struct {
	outcome
	done    chan struct{}
	callers int
	// cluster is empty until the command has been read.
	cluster string
}

// waiters has one loop read for all who wait: when they arrive, when their
// cluster changes on another replica, and at each poll.
type waiters struct {
	store   *store.Store
	due     *batch.Set
	stopped chan struct{}

	mu        sync.Mutex
	byID      map[string]*waiter
	byCluster map[string]map[string]struct{}
	// unplaced holds the ids that are not in byCluster yet, which any wake-up may concern.
	unplaced map[string]struct{}
}

func newWaiters(s *store.Store) *waiters {
	return &waiters{
		store: s, due: batch.NewSet(), stopped: make(chan struct{}),
		byID: map[string]*waiter{}, byCluster: map[string]map[string]struct{}{}, unplaced: map[string]struct{}{},
	}
}

func (ws *waiters) join(id string) *waiter {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[id]
	if w == nil {
		w = &waiter{done: make(chan struct{})}
		ws.byID[id], ws.unplaced[id] = w, struct{}{}
		ws.due.Add(id)
	}
	w.callers++
	return w
}

func (ws *waiters) leave(id string, w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.callers--; w.callers == 0 && ws.byID[id] == w {
		ws.forget(id, w)
	}
}

func (ws *waiters) forget(id string, w *waiter) {
	delete(ws.byID, id)
	delete(ws.unplaced, id)
	delete(ws.byCluster[w.cluster], id)
	if len(ws.byCluster[w.cluster]) == 0 {
		delete(ws.byCluster, w.cluster)
	}
}

func (ws *waiters) resolve(id string, result outcome) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byID[id]; w != nil {
		ws.forget(id, w)
		w.outcome = result
		close(w.done)
	}
}

func (ws *waiters) place(id, cluster string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byID[id]; w != nil && w.cluster == "" {
		if ws.byCluster[cluster] == nil {
			ws.byCluster[cluster] = map[string]struct{}{}
		}
		w.cluster, ws.byCluster[cluster][id] = cluster, struct{}{}
		delete(ws.unplaced, id)
	}
}

func (ws *waiters) wake(clusters []string) {
	if len(clusters) == 0 {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ids := slices.Collect(maps.Keys(ws.unplaced))
	for _, cluster := range clusters {
		ids = slices.AppendSeq(ids, maps.Keys(ws.byCluster[cluster]))
	}
	ws.due.Add(ids...)
}

// awaited returns all ids, or only those of the candidates that someone still waits for.
func (ws *waiters) awaited(all bool, candidates []string) []string {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if all {
		return slices.Collect(maps.Keys(ws.byID))
	}
	return slices.DeleteFunc(candidates, func(id string) bool { return ws.byID[id] == nil })
}

func (ws *waiters) run(ctx context.Context) {
	defer close(ws.stopped)
	poll := time.NewTicker(500 * time.Millisecond)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
			ws.check(ctx, ws.awaited(true, nil))
		case <-ws.due.Ready():
			ws.check(ctx, ws.awaited(false, ws.due.Take()))
		}
	}
}

// check leaves a failed read to the next poll, so that a wait outlasts an outage.
func (ws *waiters) check(ctx context.Context, ids []string) {
	if len(ids) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	commands, err := ws.store.Outcomes(ctx, ids)
	if err != nil {
		return
	}
	for _, id := range ids {
		switch command := commands[id]; {
		case command == nil:
			ws.resolve(id, outcome{err: commandNotFound(id)})
		case command.State.Final():
			ws.resolve(id, outcome{Result: Result{State: command.State, Response: command.Response}})
		default:
			ws.place(id, command.ClusterName)
		}
	}
}
