package dispatch

import (
	"time"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// pollWait leaves a poll's end time to arrive within the promised wait.
const pollWait = protocol.MaxPollWait - time.Second

// keepAlive sends a keepalive and a heartbeat when they are due, and sets the timer for the next.
func (s *Session) keepAlive() error {
	keepalive := s.hub.Keepalive
	if time.Since(s.lastWrite) >= keepalive {
		if err := sendJSON(s, protocol.FrameKeepalive, struct{}{}); err != nil {
			return err
		}
	}
	s.beatIfDue()
	pause := min(keepalive-time.Since(s.lastWrite), s.beatInterval()-time.Since(s.lastBeat))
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

// beatInterval is short enough for a heartbeat to be written within K of the last.
func (s *Session) beatInterval() time.Duration { return s.hub.Keepalive * 3 / 4 }

func (s *Session) beatIfDue() {
	if time.Since(s.lastBeat) >= s.beatInterval() {
		s.beat()
	}
}

func (s *Session) beat() {
	s.lastBeat = time.Now()
	s.hub.signs.add(s.cluster, store.Heartbeat{LiveSession: s.id})
}
