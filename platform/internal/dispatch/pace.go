package dispatch

import (
	"sync"
	"time"
)

const (
	turnLength = time.Millisecond
	maxHold    = 100 * time.Millisecond
)

// pacer makes busy streams take turns. Each write costs a packet, an ack's
// request and a token check, so under load one larger write is much cheaper
// than many small ones. A stream that was quiet, or is busy alone, never waits.
type pacer struct {
	mu sync.Mutex
	// began is the start of the present period, which lasts maxHold.
	began time.Time
	// writers and writersBefore count the streams that wrote in this period and the last.
	writers, writersBefore int
}

// wrote notes a write by a stream whose previous one was at earlier, and returns
// when the stream may write again.
func (p *pacer) wrote(earlier, now time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if age := now.Sub(p.began); age >= maxHold {
		p.began, p.writers, p.writersBefore = now, 0, p.writers
		if age >= 2*maxHold {
			p.writersBefore = 0
		}
	}
	if earlier.Before(p.began) {
		p.writers++
	}
	others := max(p.writers, p.writersBefore) - 1
	return now.Add(min(time.Duration(others)*turnLength, maxHold))
}
