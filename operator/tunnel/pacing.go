package tunnel

import (
	"errors"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
	"github.com/appbahn/tunnel/protocol"
)

// maxAskedWait bounds what a Retry-After or a disconnect frame can ask for.
const maxAskedWait = 5 * time.Minute

// ending is how an attempt to hold a session came out.
type ending struct {
	err     error
	polling bool
	// greeted is whether a hello-ack arrived.
	greeted bool
	// flowed is whether a keepalive arrived, which is too small to push its
	// way through a buffer.
	flowed bool
	lasted time.Duration
}

func (e ending) silent() bool { return errors.Is(e.err, errSilent) || errors.Is(e.err, errNoHello) }

func (e ending) superseded() bool {
	told, ok := errors.AsType[disconnectError](e.err)
	return (ok && told.Reason == protocol.DisconnectSuperseded) || protocol.HasCode(e.err, protocol.CodeStaleInstance)
}

func (e ending) askedWait() time.Duration {
	if told, ok := errors.AsType[disconnectError](e.err); ok {
		return time.Duration(min(told.RetryAfterMs, maxAskedWait.Milliseconds())) * time.Millisecond
	}
	return retryAfter(e.err)
}

// pacing chooses the wait between attempts.
type pacing struct {
	failures  backoff.Backoff
	evictions backoff.Backoff
}

func (p *pacing) after(ended ending, keepalive time.Duration) time.Duration {
	// The cap is the span over which a fleet returns after an outage.
	p.failures.First, p.failures.Cap = 250*time.Millisecond, min(max(2*keepalive, 10*time.Second), 30*time.Second)
	p.evictions.First, p.evictions.Cap = 4*keepalive, 64*keepalive
	if ended.greeted {
		p.failures.Reset()
	}
	if ended.greeted && (!ended.superseded() || ended.lasted > 2*p.evictions.Cap) {
		p.evictions.Reset()
	}
	var wait time.Duration
	refused, notApproved := errors.AsType[*notApprovedError](ended.err)
	switch {
	case errors.Is(ended.err, errRenew):
	case ended.superseded():
		// Coming straight back would evict the other, and so on for ever.
		wait = p.evictions.Next()
	case ended.greeted:
		// A proxy that cuts responses is no outage, so this does not grow.
		wait = backoff.Jitter(max(min(ended.lasted/20, keepalive/5), 100*time.Millisecond))
	case notApproved && refused.Status == protocol.StatusPending:
		// Someone may be watching for their approval to take effect.
		p.failures.Cap = 5 * time.Second
		wait = p.failures.Next()
	default:
		wait = p.failures.Next()
	}
	if asked := retryAfter(ended.err); asked > 0 {
		// Everyone who was refused together was given the same time.
		return asked + wait
	}
	return max(wait, ended.askedWait())
}
