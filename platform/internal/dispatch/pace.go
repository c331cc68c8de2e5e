package dispatch

import (
	"sync"
	"time"
)

const (
	// delayPerStream is what each other busy stream adds to a stream's delay.
	delayPerStream = time.Millisecond
	maxDelay       = 100 * time.Millisecond
)

// pacer batches the writes to busy streams, by delaying each stream's next one.
// A stream that was quiet, or is busy alone, never waits. Each write costs a
// packet, an ack's request and a token check, so without the pacer 100 busy
// clusters get a third fewer commands a second.
type pacer struct {
	mu sync.Mutex
	// began is the start of the present period, which lasts maxDelay.
	began time.Time
	// writers and writersBefore count the streams that wrote in this period and the last.
	writers, writersBefore int
}

// wrote notes a write by a stream whose previous one was at earlier, and returns
// when the stream may write again.
func (p *pacer) wrote(earlier, now time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if age := now.Sub(p.began); age >= maxDelay {
		p.writersBefore = p.writers
		if age >= 2*maxDelay {
			p.writersBefore = 0
		}
		p.began = now
		p.writers = 0
	}
	if earlier.Before(p.began) {
		p.writers++
	}
	others := max(p.writers, p.writersBefore) - 1
	return now.Add(min(time.Duration(others)*delayPerStream, maxDelay))
}
