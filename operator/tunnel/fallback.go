package tunnel

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// How long to poll before streaming is tried again, at first and at most, in K.
const (
	firstSpell = 8
	maxSpell   = 32
)

// fallback decides between streaming and polling.
type fallback struct {
	// cause is empty while streaming.
	cause string
	since time.Time
	// spell counts K, which behind a buffer is not known until a poll tells it.
	spell int
	// pollsWork is whether a poll was answered since the last stream failed.
	pollsWork bool
	stalls    int
	// share staggers the operators that fell back together.
	share float64
}

// switches reports whether to try the other mode at once.
func (f *fallback) switches(ended ending, keepalive time.Duration) bool {
	if ended.polling {
		// If polls fail too, it was an outage and no buffer.
		if f.pollsWork = f.pollsWork || ended.greeted; !f.pollsWork || f.streamIsDue(keepalive) {
			f.cause = ""
		}
		return errors.Is(ended.err, errRenew)
	}
	if ended.flowed {
		f.stalls, f.spell = 0, 0
	} else if ended.greeted && errors.Is(ended.err, errSilent) {
		f.stalls++
	}
	switch {
	case errors.Is(ended.err, errNoHello):
		f.cause = fmt.Sprintf("%v; a proxy seems to buffer responses", ended.err)
	case f.stalls >= 2:
		// A backlog pushes the hello-ack through a buffer, and its tail sticks.
		f.cause = "streams go silent after their first frames; a proxy seems to buffer responses"
	default:
		return false
	}
	f.spell, f.share = min(max(2*f.spell, firstSpell), maxSpell), 1-rand.Float64()/2
	f.since, f.pollsWork, f.stalls = time.Now(), false, 0
	return true
}

func (f *fallback) streamIsDue(keepalive time.Duration) bool {
	return time.Since(f.since).Seconds() > f.share*float64(f.spell)*keepalive.Seconds()
}
