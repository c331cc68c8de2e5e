package dispatch

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/platform/internal/queue"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// window bounds the commands that are sent and not final, so that the rest
	// of a long backlog can still be cancelled.
	window = 4096
	// maxOfferedBytes is one stream's share of the hub's offer budget.
	maxOfferedBytes = 16 << 20
)

// Sink is the response that a session writes to.
type Sink interface {
	// Write sends the bytes at once, and fails if the peer stops reading.
	Write(piece []byte) error
	// Hurry gives the present write and later ones only a moment more. Unlike
	// the other methods, it may be called at any time.
	Hurry()
	Close()
}

// Session is one open response to GET /commands. Others leave news in its
// inbox, and a drain loop runs while there is some: an idle session holds no
// goroutine of its own.
type Session struct {
	hub     *Hub
	cluster string
	id      string
	poll    bool
	uplink  bool
	done    chan struct{}
	// delivered is the last sequence number written.
	delivered atomic.Int64

	mu       sync.Mutex
	inbox    inbox
	hasNews  bool
	draining bool
	ended    bool
	sink     Sink
	// known is the highest sequence number seen to be stored, since knownAt.
	known   int64
	knownAt time.Time

	drainState
}

// inbox is the news since the drain loop last looked.
type inbox struct {
	offered      []*store.Command
	offeredBytes int64
	// revisions are those seen with the news. They have no order, so any that
	// differs from what was sent makes the loop read the snapshots.
	revisions []store.Revisions
	acks      int
	// polled holds when the table was looked at, so acks may have landed elsewhere.
	polled     bool
	disconnect *protocol.Disconnect
	// voidReason, with the end, also ends the session in the database, so that no poll continues it.
	voidReason string
}

func (s *Session) mode() string {
	if s.poll {
		return "poll"
	}
	return "stream"
}

// Attach starts writing to sink, and closes it at the end.
func (s *Session) Attach(sink Sink) {
	s.mu.Lock()
	s.sink, s.hasNews = sink, true
	s.mu.Unlock()
	go s.drain()
}

// Done is closed once the session has closed its sink.
func (s *Session) Done() <-chan struct{} { return s.done }

// Abandon ends the response because the peer has gone. The cluster stays
// online until its heartbeat is old, so that a reconnect is no outage.
func (s *Session) Abandon() { s.end(nil) }

// tell changes the inbox under the lock and sees that a drain loop runs.
func (s *Session) tell(change func(*inbox)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	change(&s.inbox)
	s.hasNews = true
	if !s.draining {
		s.draining = true
		go s.drain()
	}
	return true
}

func (s *Session) end(disconnect *protocol.Disconnect) {
	s.tell(func(news *inbox) { s.endLocked(news, disconnect) })
}

func (s *Session) void(reason string) {
	s.tell(func(news *inbox) {
		news.voidReason = reason
		s.endLocked(news, nil)
	})
}

func (s *Session) endLocked(news *inbox, disconnect *protocol.Disconnect) {
	s.ended, news.disconnect = true, disconnect
	if s.sink != nil {
		s.sink.Hurry()
	}
}

func (s *Session) acked(commands int) { s.tell(func(news *inbox) { news.acks += commands }) }

func (s *Session) observe(head store.Head, asOf time.Time) {
	s.tell(func(news *inbox) {
		news.polled = true
		s.learn(news, head.LastSequence, head.Revisions, asOf)
	})
}

func (s *Session) offer(submission *queue.Submission) bool {
	commands := submission.Added
	size := queue.PayloadBytes(commands)
	return s.tell(func(news *inbox) {
		s.learn(news, commands[0].Sequence-1, submission.Revisions, submission.Began)
		s.raiseKnown(commands[len(commands)-1].Sequence)
		if news.offeredBytes+size <= maxOfferedBytes && len(news.offered) < window && s.hub.offerMemory.TryAcquire(size) {
			news.offered, news.offeredBytes = append(news.offered, commands...), news.offeredBytes+size
		}
	})
}

// learn takes in the head of the queue as it was at some time after asOf.
func (s *Session) learn(news *inbox, lastSequence int64, revisions store.Revisions, asOf time.Time) {
	if lastSequence < s.known && s.knownAt.Before(asOf) {
		// Only a restored database counts backwards. A new session starts from its beginning.
		news.voidReason = "the database went back to an earlier state"
		s.endLocked(news, nil)
		return
	}
	s.raiseKnown(lastSequence)
	// Two that differ are enough to differ from whatever was sent.
	if len(news.revisions) == 0 || (len(news.revisions) == 1 && news.revisions[0] != revisions) {
		news.revisions = append(news.revisions, revisions)
	}
}

func (s *Session) raiseKnown(sequence int64) {
	if sequence > s.known {
		s.known, s.knownAt = sequence, time.Now()
	}
}

// round is the work that one turn of the drain loop starts from.
type round struct {
	inbox
	known int64
	ended bool
}

// nextRound reports false, and lets the loop stop, when there is no news.
func (s *Session) nextRound() (round, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasNews {
		s.draining = false
		return round{}, false
	}
	next := round{inbox: s.inbox, known: s.known, ended: s.ended}
	s.inbox, s.hasNews = inbox{}, false
	return next, true
}

// close is the drain loop's last act.
func (s *Session) close() {
	s.mu.Lock()
	s.ended = true
	s.hub.offerMemory.Release(s.inbox.offeredBytes)
	s.inbox = inbox{}
	s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.hub.remove(s)
	s.sink.Close()
	close(s.done)
}
