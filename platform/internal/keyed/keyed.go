// Package keyed keeps a value for each name that is in use, and none for the
// thousands of clusters that are idle.
package keyed

import (
	"context"
	"sync"
)

// Values shares one value among the concurrent users of a name. The zero value is ready.
type Values[V any] struct {
	mu      sync.Mutex
	entries map[string]*entry[V]
}

type entry[V any] struct {
	value V
	users int
}

// Acquire returns the name's value, which create makes if nobody holds one.
func (v *Values[V]) Acquire(name string, create func() V) (value V, release func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	e := v.entries[name]
	if e == nil {
		if v.entries == nil {
			v.entries = map[string]*entry[V]{}
		}
		e = &entry[V]{value: create()}
		v.entries[name] = e
	}
	e.users++
	return e.value, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		e.users--
		if e.users == 0 {
			delete(v.entries, name)
		}
	}
}

// Peek returns the name's value if anyone holds it.
func (v *Values[V]) Peek(name string) (value V, held bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if e := v.entries[name]; e != nil {
		return e.value, true
	}
	return value, false
}

// Locks is a mutex for each name. The zero value is ready.
type Locks struct{ slots Values[chan struct{}] }

// Lock waits for the name's turn, or for ctx to end.
func (l *Locks) Lock(ctx context.Context, name string) (unlock func(), err error) {
	slot, release := l.slots.Acquire(name, func() chan struct{} { return make(chan struct{}, 1) })
	select {
	case slot <- struct{}{}:
		return func() {
			<-slot
			release()
		}, nil
	case <-ctx.Done():
		release()
		return nil, ctx.Err()
	}
}
