package tunnel

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
	"github.com/appbahn/tunnel/protocol"
)

// fullSync sends the whole state, a chunk at each step of the uploader.
type fullSync struct {
	*Client
	wake     signal
	stopping chan struct{}

	mu     sync.Mutex
	wanted bool
	// waiters are told how the next sync to begin comes out.
	waiters []chan<- error

	// These belong to the uploader's goroutine.
	running *syncRun
	due     time.Time
	retry   backoff.Backoff
}

type syncRun struct {
	chunk   protocol.FullSyncChunk
	waiters []chan<- error
	// listed is closed once refs and err are set.
	listed chan struct{}
	refs   []protocol.ObjectRef
	err    error
}

func (f *fullSync) request(waiter chan<- error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted = true
	if waiter != nil {
		f.waiters = append(f.waiters, waiter)
	}
	f.wake.raise()
}

// await handles the full-resync command, whose Ok means that the mirror is whole.
func (f *fullSync) await(ctx context.Context, _ struct{}) (struct{}, error) {
	outcome := make(chan error, 1)
	f.request(outcome)
	select {
	case err := <-outcome:
		return struct{}{}, err
	case <-f.stopping:
		return struct{}{}, ErrAbandon
	case <-ctx.Done():
		return struct{}{}, fmt.Errorf("the full sync is still under way: %w", ctx.Err())
	}
}

// untilDue is the time until step has something to do, unless woken.
func (f *fullSync) untilDue() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.config.Objects == nil, isClosed(f.stopping), f.running != nil && !isClosed(f.running.listed):
		return time.Hour
	case f.running != nil, f.wanted:
		return 0
	}
	return time.Until(f.due)
}

func (f *fullSync) step(ctx context.Context) error {
	switch {
	case f.untilDue() > 0:
		return nil
	case f.running == nil:
		return f.begin(ctx)
	}
	run := f.running
	var chunk *upload
	if run.err == nil {
		chunk, run.err = f.readChunk(ctx, run)
	}
	if run.err != nil {
		f.finish(run.err)
		return nil
	}
	if err := f.events.deliver(ctx, chunk); err != nil {
		return err
	}
	if len(run.refs) == 0 {
		f.finish(nil)
	}
	return nil
}

// begin sends an empty first chunk before it lists. The platform spares what
// is reported after that chunk, which covers whatever the list is too early for.
func (f *fullSync) begin(ctx context.Context) error {
	run := &syncRun{chunk: protocol.FullSyncChunk{SyncSessionID: rand.Text()}, listed: make(chan struct{})}
	f.mu.Lock()
	run.waiters, f.waiters, f.wanted = f.waiters, nil, false
	f.mu.Unlock()
	if err := f.events.deliver(ctx, &upload{chunk: &run.chunk}); err != nil {
		return err
	}
	f.running = run
	f.background.Go(func() {
		run.err = f.guard(func() (err error) {
			run.refs, err = f.config.Objects.List(ctx)
			return err
		})
		close(run.listed)
		f.wake.raise()
	})
	return nil
}

func (f *fullSync) readChunk(ctx context.Context, run *syncRun) (*upload, error) {
	chunk := f.events.newUpload()
	chunk.chunk = &run.chunk
	for ; len(run.refs) > 0; run.refs = run.refs[1:] {
		e, err := f.readObject(ctx, run.refs[0])
		if err != nil {
			return nil, err
		}
		if e.kind == entryObject && !chunk.add(e) {
			break
		}
	}
	run.chunk.Complete = len(run.refs) == 0
	return chunk, nil
}

func (f *fullSync) finish(err error) {
	f.metrics.fullSyncEnded(err)
	if err == nil {
		f.retry.Reset()
		f.due = time.Now().Add(backoff.Jitter(f.config.FullSyncInterval))
		f.log.Info("finished a full sync", "chunks", f.running.chunk.ChunkIndex)
	} else {
		f.retry.First, f.retry.Cap = time.Second, min(20*f.api.keepalive(), f.config.FullSyncInterval)
		f.due = time.Now().Add(f.retry.Next())
		f.log.Warn("abandoned a full sync", "error", err)
		err = fmt.Errorf("read the cluster's objects: %w", err)
	}
	for _, waiter := range f.running.waiters {
		waiter <- err
	}
	f.running = nil
}
