package wake

import (
	"context"
	"errors"
	"time"
)

var errSilent = errors.New("notifications do not arrive, as behind PgBouncer in transaction mode")

// listen keeps one connection listening, and says when that stops and starts working.
func (b *Bus) listen(ctx context.Context) {
	warned := false
	heard := func() {
		b.working.Store(true)
		b.gauge.Set(1)
		if warned {
			b.log.Info("Wake-ups work again")
		}
		warned = false
	}
	for {
		err := b.listenOnce(ctx, heard)
		if ctx.Err() != nil {
			return
		}
		b.working.Store(false)
		b.gauge.Set(0)
		if !warned {
			b.log.Warn("Wake-ups do not work; changes from other replicas arrive by polling, within a second", "cause", err)
		}
		warned = true
		pause := time.Second
		if errors.Is(err, errSilent) {
			pause = probeInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (b *Bus) listenOnce(parent context.Context, heard func()) error {
	ctx, stop := context.WithCancelCause(parent)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		stop(b.store.Listen(ctx, func() { signal(b.listening) }, b.hear))
	}()
	// Only a notice that comes back proves the path: a pooler accepts LISTEN and drops what follows.
	for next := time.After(probeInterval); ctx.Err() == nil; next = time.After(probeInterval) {
		select {
		case <-ctx.Done():
			continue
		case <-b.listening:
		case <-next:
		}
		if b.probe(ctx) {
			heard()
		} else {
			stop(errSilent)
		}
	}
	<-ended
	stop(nil)
	return context.Cause(ctx)
}

func (b *Bus) probe(ctx context.Context) bool {
	select {
	case <-b.echoes:
	default:
	}
	b.send(ctx, b.id)
	select {
	case <-b.echoes:
		return true
	case <-time.After(probeTimeout):
		return false
	case <-ctx.Done():
		return false
	}
}
