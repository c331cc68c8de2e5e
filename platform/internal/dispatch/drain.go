package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// errFinished ends a drain loop that has nothing to complain of.
var errFinished = errors.New("the session is over")

// drainState belongs to the drain loop, of which one runs at a time.
type drainState struct {
	// hello is nil once it is sent.
	hello *protocol.HelloAck
	// cursor is the sequence number up to which nothing is left to send.
	cursor int64
	// inFlight counts what is sent and not known to be final.
	inFlight      int64
	sentRevisions store.Revisions
	// snapshotsDue stays set until the snapshots have been read.
	snapshotsDue bool
	// carried holds once the response has a command or a snapshot, which ends a poll.
	carried bool

	openedAt, lastWrite, lastBeat time.Time
	lastCommands, nextTurn        time.Time
	timer                         *time.Timer
}

func (s *Session) drain() {
	for {
		time.Sleep(time.Until(s.nextTurn))
		next, ok := s.nextRound()
		if !ok {
			return
		}
		err := s.turn(next)
		s.hub.offerMemory.Release(next.offeredBytes)
		if err != nil {
			s.hub.Log.Debug("Stream ended", "cluster", s.cluster, "session", s.id, "cause", err)
			s.close()
			return
		}
	}
}

func (s *Session) turn(next round) error {
	if err := s.greet(); err != nil {
		return err
	}
	if next.ended {
		return s.finish(next.inbox)
	}
	s.inFlight = max(0, s.inFlight-int64(next.acks))
	s.snapshotsDue = s.snapshotsDue || slices.ContainsFunc(next.revisions, func(r store.Revisions) bool { return r != s.sentRevisions })

	if err := s.deliver(next); err != nil {
		if _, broken := errors.AsType[*writeError](err); broken {
			return err
		}
		// The stream outlives a database outage; the hub's next poll tries again.
		s.hub.readWarnings.Do(func() { s.hub.Log.Warn("Could not read a queue; trying again", "cluster", s.cluster, "error", err) })
	}
	if s.poll && (s.carried || time.Since(s.openedAt) >= pollWait) {
		s.beat()
		return errFinished
	}
	return s.keepAlive()
}

// finish returns why the loop ends.
func (s *Session) finish(news inbox) error {
	if news.disconnect != nil {
		_ = sendJSON(s, protocol.FrameDisconnect, news.disconnect) // The peer may be gone already.
	}
	if news.voidReason == "" {
		return errFinished
	}
	s.hub.Log.Warn("Ending a session", "cluster", s.cluster, "session", s.id, "cause", news.voidReason)
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	if err := s.hub.queries.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.hub.queries.Release(1)
	_, err := s.hub.Store.EndSession(ctx, store.SessionEnd{ClusterName: s.cluster, SessionID: s.id, Reason: news.voidReason})
	return cmp.Or(err, errFinished)
}

func (s *Session) greet() error {
	if s.hello == nil {
		return nil
	}
	hello := s.hello
	s.hello, s.openedAt = nil, time.Now()
	s.carried = hello.AdminConfig != nil || hello.QuotaRBAC != nil
	return sendJSON(s, protocol.FrameHelloAck, hello)
}

// deliver sends the snapshots first, since every known command may have been accepted after them.
func (s *Session) deliver(next round) error {
	if s.snapshotsDue {
		if err := s.pushSnapshots(); err != nil {
			return err
		}
	}
	if err := s.sendOffered(next.offered); err != nil {
		return err
	}
	if s.cursor >= next.known {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	// Waiting for a quarter of the window keeps the reads large.
	hasRoom := func() bool { return window-s.inFlight >= min(window/4, next.known-s.cursor) }
	if !hasRoom() && next.polled {
		if err := s.recount(ctx); err != nil {
			return err
		}
	}
	if !hasRoom() {
		return nil
	}
	if err := s.sendPage(ctx, next.known); err != nil {
		return err
	}
	if s.cursor < next.known {
		s.tell(func(*inbox) {})
	}
	return nil
}

// sendOffered sends the commands that follow the cursor without a gap. The
// table has the others.
func (s *Session) sendOffered(offered []*store.Command) error {
	for len(offered) > 0 && offered[0].Sequence <= s.cursor {
		offered = offered[1:]
	}
	run := int64(0)
	for run < int64(len(offered)) && offered[run].Sequence == s.cursor+run+1 && s.inFlight+run < window {
		run++
	}
	return s.sendCommands(offered[:run], s.cursor+run)
}

func (s *Session) recount(ctx context.Context) error {
	unfinished, err := s.hub.Store.CountUnfinished(ctx, s.cluster, s.cursor)
	if err == nil {
		s.inFlight = unfinished
	}
	return err
}
