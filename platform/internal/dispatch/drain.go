package dispatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/appbahn/tunnel/platform/internal/snapshot"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

const (
	pageCommands = 1024
	pageBytes    = 1 << 20
	// pollWait leaves a poll's end time to arrive within the promised wait.
	pollWait = protocol.MaxPollWait - time.Second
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
	timer                         *time.Timer
}

func (s *Session) drain() {
	for {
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
		if next.disconnect != nil {
			_ = sendJSON(s, protocol.FrameDisconnect, next.disconnect) // The peer may be gone already.
		}
		return errFinished
	}
	s.inFlight = max(0, s.inFlight-int64(next.acks))
	s.snapshotsDue = s.snapshotsDue || slices.ContainsFunc(next.revisions, func(r store.Revisions) bool { return r != s.sentRevisions })

	if err := s.deliver(next); err != nil {
		if _, broken := errors.AsType[*writeError](err); broken {
			return err
		}
		// The stream outlives a database outage; the hub's next poll tries again.
		s.hub.Log.Debug("Could not read the queue", "cluster", s.cluster, "error", err)
	}
	if s.poll && (s.carried || time.Since(s.openedAt) >= pollWait) {
		s.beat()
		return errFinished
	}
	return s.keepAlive()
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

func (s *Session) sendPage(ctx context.Context, through int64) error {
	// The size is known only after the read, so the most is set aside first.
	held := s.hub.maxPageBytes
	if err := s.hub.pageMemory.Acquire(ctx, held); err != nil {
		return err
	}
	defer func() { s.hub.pageMemory.Release(held) }()
	commands, through, err := s.hub.Store.ReadBacklog(ctx, store.Backlog{
		ClusterName: s.cluster, After: s.cursor, Through: through,
		MaxCommands: int(min(pageCommands, window-s.inFlight)), MaxBytes: pageBytes,
	})
	if err != nil {
		return err
	}
	spare := max(0, held-store.PayloadBytes(commands))
	s.hub.pageMemory.Release(spare)
	held -= spare
	return s.sendCommands(commands, through)
}

func (s *Session) recount(ctx context.Context) error {
	unfinished, err := s.hub.Store.CountUnfinished(ctx, s.cluster, s.cursor)
	if err == nil {
		s.inFlight = unfinished
	}
	return err
}

func (s *Session) pushSnapshots() error {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	config, policy, err := s.changedSnapshots(ctx)
	if err != nil {
		return err
	}
	s.snapshotsDue, s.carried = false, s.carried || config != nil || policy != nil
	if config != nil {
		err = sendJSON(s, protocol.FrameAdminConfig, config)
	}
	if policy != nil && err == nil {
		err = sendJSON(s, protocol.FrameQuotaRBAC, policy)
	}
	return err
}

// changedSnapshots returns the snapshots that the operator lacks, and counts them as sent.
func (s *Session) changedSnapshots(ctx context.Context) (*protocol.Snapshot[protocol.AdminConfig], *protocol.Snapshot[protocol.QuotaRBAC], error) {
	config, err := snapshot.Load[protocol.AdminConfig](ctx, s.hub.Store, s.cluster)
	if err != nil {
		return nil, nil, err
	}
	policy, err := snapshot.Load[protocol.QuotaRBAC](ctx, s.hub.Store, s.cluster)
	if err != nil {
		return nil, nil, err
	}
	sent := s.sentRevisions
	s.sentRevisions = store.Revisions{AdminConfig: config.Revision, QuotaRBAC: policy.Revision}
	if config.Revision == sent.AdminConfig {
		config = nil
	}
	if policy.Revision == sent.QuotaRBAC {
		policy = nil
	}
	return config, policy, nil
}

// keepAlive sends a keepalive and a heartbeat when they are due, and sets the timer for the next.
func (s *Session) keepAlive() error {
	keepalive := s.hub.Keepalive
	if time.Since(s.lastWrite) >= keepalive {
		if err := sendJSON(s, protocol.FrameKeepalive, struct{}{}); err != nil {
			return err
		}
	}
	// Early enough to be written within K of the last.
	beatInterval := keepalive * 3 / 4
	if time.Since(s.lastBeat) >= beatInterval {
		s.beat()
	}
	pause := min(keepalive-time.Since(s.lastWrite), beatInterval-time.Since(s.lastBeat))
	if s.poll {
		pause = min(pause, pollWait-time.Since(s.openedAt))
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(pause, func() { s.tell(func(*inbox) {}) })
	} else {
		s.timer.Reset(pause)
	}
	return nil
}

func (s *Session) beat() {
	s.lastBeat = time.Now()
	s.hub.signs.add(s.cluster, store.Signs{LiveSession: s.id})
}
