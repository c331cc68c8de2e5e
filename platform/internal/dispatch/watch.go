package dispatch

import (
	"context"
	"time"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// uplinkKeepalives is how many K may pass without a POST to /events.
	uplinkKeepalives = 5
	reasonNoUplink   = "no call from the operator for 5 keepalive intervals"
)

// watcher reads the heads of this replica's clusters: those that a wake-up
// names at once, and all of them at each poll, in one statement either way.
type watcher struct {
	*Hub
	// lastFailure is when the database was last out of reach, and with it the uplinks.
	lastFailure time.Time
	failing     bool
}

func (h *Hub) watch(ctx context.Context) {
	w := &watcher{Hub: h}
	poll := time.NewTimer(w.pollInterval(0))
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
			sessions := h.all()
			w.refresh(ctx, sessions)
			poll.Reset(w.pollInterval(len(sessions)))
		case <-h.changed.Ready():
			var sessions []*Session
			for _, name := range h.changed.Take() {
				if session := h.session(name); session != nil {
					sessions = append(sessions, session)
				}
			}
			w.refresh(ctx, sessions)
		}
	}
}

// pollInterval stretches for a large fleet, but only while the poll is a mere backstop.
func (w *watcher) pollInterval(sessions int) time.Duration {
	interval := min(time.Second, w.Keepalive/2)
	if w.Bus.Working() && !w.failing {
		return max(interval, min(time.Duration(sessions)*500*time.Microsecond, w.Keepalive/2))
	}
	return interval
}

// refresh takes its sessions from before the read, so that none is judged by a head older than itself.
func (w *watcher) refresh(parent context.Context, sessions []*Session) {
	if len(sessions) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(parent, queryTimeout)
	defer cancel()
	names := make([]string, len(sessions))
	for i, session := range sessions {
		names[i] = session.cluster
	}
	asOf := time.Now()
	heads, err := w.Store.Heads(ctx, names)
	if err != nil {
		if !w.failing && parent.Err() == nil {
			w.Log.Warn("Cannot read the database; streams stay open and wait", "error", err)
		}
		w.failing, w.lastFailure = true, time.Now()
		return
	}
	w.failing = false
	for _, session := range sessions {
		w.judge(session, heads[session.cluster], asOf)
	}
}

func (w *watcher) judge(session *Session, head store.Head, asOf time.Time) {
	switch {
	case head.Status != protocol.StatusApproved, head.DisconnectReason == store.ReasonKeyReplaced:
		session.end(&protocol.Disconnect{Reason: protocol.DisconnectRevoked, RetryAfterMs: w.Keepalive.Milliseconds()})
	case head.SessionID == "":
		session.end(nil)
	case head.SessionID != session.id:
		session.end(w.superseded())
	case session.uplink && w.silent(head, asOf):
		session.void(reasonNoUplink)
	default:
		session.observe(head, asOf)
	}
}

func (w *watcher) silent(head store.Head, now time.Time) bool {
	limit := uplinkKeepalives * w.Keepalive
	return now.Sub(dbtime.OrZero(head.LastUplinkAt)) > limit && now.Sub(w.lastFailure) > limit
}
