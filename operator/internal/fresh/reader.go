// Package fresh lets many callers share one read without any of them getting
// an answer from before it asked, which singleflight does not promise.
package fresh

import (
	"context"
	"sync"
	"time"
)

// Reader runs one read at a time. Callers that arrive meanwhile share the next.
type Reader[T any] struct {
	read    func(context.Context) (T, error)
	timeout time.Duration

	mu      sync.Mutex
	running bool
	next    *call[T]
}

// call is one read and its result.
type call[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// NewReader returns a reader that gives each read its own timeout, since
// it outlives any one caller.
func NewReader[T any](timeout time.Duration, read func(context.Context) (T, error)) *Reader[T] {
	return &Reader[T]{read: read, timeout: timeout}
}

// Read returns the result of a read that started after this call did.
func (r *Reader[T]) Read(ctx context.Context) (T, error) {
	joined := r.join()
	select {
	case <-joined.done:
		return joined.value, joined.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// join returns the next read, and makes sure that it will run.
func (r *Reader[T]) join() *call[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &call[T]{done: make(chan struct{})}
	}
	if !r.running {
		r.running = true
		go r.serve()
	}
	return r.next
}

// serve runs reads for as long as callers wait for one.
func (r *Reader[T]) serve() {
	for current := r.take(); current != nil; current = r.take() {
		ctx, cancel := context.WithTimeout(context.Background(), r.timeout)
		current.value, current.err = r.read(ctx)
		cancel()
		close(current.done)
	}
}

// take returns the read that callers wait for, or nil, after which serve must end.
func (r *Reader[T]) take() *call[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.next
	r.next, r.running = nil, next != nil
	return next
}
