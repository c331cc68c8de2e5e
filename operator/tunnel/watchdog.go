package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptrace"
	"sync"
	"time"
)

var (
	errSilent  = errors.New("the connection went silent")
	errNoHello = errors.New("no hello-ack arrived")
)

// watchdog ends a request that stays silent. It runs only while someone waits
// for bytes, so a client that is too busy to read does not trip it.
type watchdog struct {
	timer *time.Timer

	mu    sync.Mutex
	limit time.Duration
	cause error
}

// watch allows the request that uses the returned context some time to
// connect, and once it is sent, limit between bytes.
func watch(ctx context.Context, connect, limit time.Duration, cause error) (context.Context, *watchdog, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watchdog{limit: connect, cause: errSilent}
	w.timer = time.AfterFunc(connect, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		cancel(fmt.Errorf("%w: nothing for %s", w.cause, w.limit))
	})
	var sent sync.Once
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaders: func() { sent.Do(func() { w.expect(limit, cause); w.timer.Reset(limit) }) },
	})
	return ctx, w, func() {
		w.timer.Stop()
		cancel(nil)
	}
}

// expect sets the terms of the next reads.
func (w *watchdog) expect(limit time.Duration, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.limit, w.cause = limit, cause
}

type watchedReader struct {
	*watchdog
	source io.Reader
}

func (r watchedReader) Read(into []byte) (int, error) {
	r.mu.Lock()
	r.timer.Reset(r.limit)
	r.mu.Unlock()
	defer r.timer.Stop()
	return r.source.Read(into)
}
