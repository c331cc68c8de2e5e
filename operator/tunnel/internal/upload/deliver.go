package upload

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/operator/tunnel/internal/wait"
	"github.com/appbahn/tunnel/protocol"
)

// flushAttempts bounds the tries at shutdown; the next start syncs anyway.
const flushAttempts = 3

var errNoSession = errors.New("there is no session")

// refusedError means that the same batch would be refused again, for its size
// or its content.
type refusedError struct{ error }

// Platform takes signed calls.
type Platform interface {
	Post(ctx context.Context, call link.Call) error
	Keepalive() time.Duration
}

// session is the session that batches are posted under.
type session struct {
	id         string
	opened     time.Time
	heartbeats bool
	end        func(cause error)
}

// sender numbers batches, and posts them one at a time.
type sender struct {
	platform    Platform
	clusterName string
	metrics     Metrics
	log         *slog.Logger

	// session is nil while the platform would not take events.
	session     atomic.Pointer[session]
	reconnected wait.Signal
	// beforeFlush ends when the last flush begins, and with it every long wait.
	beforeFlush context.Context
	// confirmed is the last sequence number that the platform has stored.
	confirmed atomic.Int64

	// These belong to the uploader's goroutine.
	lastSequence int64
	lastPost     time.Time
	// batchBytes falls when a proxy refuses a batch as too large.
	batchBytes int
}

func (s *sender) connected() bool { return s.session.Load() != nil }

func (s *sender) flushing() bool { return s.beforeFlush.Err() != nil }

func (s *sender) newBatch() *batch { return &batch{room: s.batchBytes - envelopeBytes} }

// untilHeartbeat is the time until an empty batch must show that the operator is alive.
func (s *sender) untilHeartbeat() time.Duration {
	session := s.session.Load()
	if session == nil || !session.heartbeats {
		return wait.Forever
	}
	return 2*s.platform.Keepalive() - min(time.Since(s.lastPost), time.Since(session.opened))
}

// deliver gets as much of a batch stored as the path allows. A batch that is
// refused is halved down to the entry at fault, which is then cut or dropped,
// so that it does not block those behind it. deliver fails only at shutdown.
func (s *sender) deliver(ctx context.Context, b *batch) error {
	if b.empty() {
		return nil
	}
	err := s.send(ctx, b, b.reducible())
	refused, ok := errors.AsType[refusedError](err)
	if !ok {
		return err
	}

	if len(b.entries) > 1 {
		if link.StatusOf(refused.error) == http.StatusRequestEntityTooLarge {
			s.batchBytes = max(min(s.batchBytes, b.size()/2), MinBytes)
		}
		first, second := b.halves()
		if err := s.deliver(ctx, first); err != nil {
			return err
		}
		return s.deliver(ctx, second)
	}

	e := &b.entries[0]
	if e.kind == entryEvent {
		s.metrics.EventsDropped(1)
		s.log.Warn("dropped an event", "error", refused.error)
		return nil
	}
	s.log.Warn("mirroring only a part of an object", "object", e.ref.String(), "error", refused.error)
	e.cut()
	return s.deliver(ctx, b)
}

// send posts a batch, unchanged and under one number, until it is stored. If
// the caller can reduce the batch, send gives up on one that is refused, with a
// [refusedError]. Otherwise it fails only at shutdown.
func (s *sender) send(ctx context.Context, b *batch, canReduce bool) error {
	var sequence int64
	if !b.empty() {
		sequence = s.lastSequence + 1
	}
	delays := wait.Backoff(100*time.Millisecond, min(s.platform.Keepalive(), 10*time.Second))
	mayBeStored := false

	for attempt := 1; ; attempt++ {
		err := s.post(ctx, b, sequence, attempt)
		refused := link.RefusesContent(err)

		// A firewall's 403 may be for this content or for every request. It is for
		// the content if it comes both before and after an empty batch that passes.
		if canReduce && link.IsFirewalled(err) && s.post(ctx, &batch{}, 0, attempt) == nil {
			attempt++
			err = s.post(ctx, b, sequence, attempt)
			refused = link.RefusesContent(err) || link.IsFirewalled(err)
		}

		if err == nil {
			return nil
		}
		if refused && canReduce {
			// An earlier attempt may have used the number up. If it did not,
			// the gap costs a full sync, which is better than a loss.
			if mayBeStored {
				s.lastSequence = sequence
			}
			return refusedError{err}
		}
		if ctx.Err() != nil || (s.flushing() && attempt >= flushAttempts) {
			return err
		}

		if attempt == 2 && !errors.Is(err, errNoSession) {
			s.log.Warn("cannot deliver events yet", "error", err)
		}
		// Only a firewall's refusal shows that the platform never saw the batch.
		if !link.IsFirewalled(err) {
			mayBeStored = true
		}
		wait.Sleep(s.beforeFlush, max(delays.NextBackOff(), link.RetryAfter(err)), s.reconnected)
	}
}

// post makes one request, and records a success.
func (s *sender) post(ctx context.Context, b *batch, sequence int64, attempt int) error {
	session := s.session.Load()
	if session == nil {
		return errNoSession
	}
	header := protocol.EventsRequest{ClusterName: s.clusterName, SessionID: session.id, Sequence: sequence}
	var reply protocol.EventsResponse
	began := time.Now()
	err := s.platform.Post(ctx, link.Call{
		Path: protocol.PathEvents, Request: request{header, b.events()}, Reply: &reply,
		// A heartbeat's connection would only idle out before the next one.
		Close: sequence == 0 && 2*s.platform.Keepalive() > link.IdleTimeout,
	})
	// A first 401 may only have crossed a key rotation.
	status := link.PlatformStatusOf(err)
	if status == http.StatusConflict || (attempt > 1 && (status == http.StatusUnauthorized || status == http.StatusForbidden)) {
		session.end(err)
	}
	if err != nil {
		return err
	}

	s.lastPost = began
	if sequence > 0 {
		s.lastSequence = sequence
		s.confirmed.Store(sequence)
	}
	if b.sync != nil {
		b.sync.nextChunk++
	}
	if len(reply.Rejected) > 0 {
		b.rejected = true
		s.metrics.EventsDropped(len(reply.Rejected))
		s.log.Warn("the platform rejected events", "count", len(reply.Rejected), "reason", reply.Rejected[0].Reason)
	}
	return nil
}
