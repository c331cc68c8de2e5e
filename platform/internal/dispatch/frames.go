package dispatch

import (
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol/sse"
)

// writeBytes is how much is gathered before a write.
const writeBytes = 64 << 10

// writeError is a failure of the stream, as opposed to one of the database.
type writeError struct{ cause error }

func (e *writeError) Error() string { return "write to the stream: " + e.cause.Error() }
func (e *writeError) Unwrap() error { return e.cause }

// scratch is shared by all sessions, so that an idle one keeps no buffer.
type scratch struct{ data, frames []byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// write goes in pieces, so that a large frame on a slow link counts as neither
// a stall nor a missing heartbeat.
func (s *Session) write(frames []byte) error {
	for len(frames) > 0 {
		// The last piece takes the odd bytes, so that a write just over the size stays one.
		size := len(frames)
		if size >= 2*writeBytes {
			size = writeBytes
		}
		if err := s.sink.Write(frames[:size]); err != nil {
			return &writeError{cause: err}
		}
		frames, s.lastWrite = frames[size:], time.Now()
		s.beatIfDue()
	}
	return nil
}

func sendJSON[T any](s *Session, event string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return &writeError{cause: err}
	}
	frame, err := sse.Append(nil, sse.Frame{Event: event, Data: data})
	if err != nil {
		return &writeError{cause: err}
	}
	return s.write(frame)
}

// sendCommands writes those whose time is not up, and moves the cursor to through.
func (s *Session) sendCommands(commands []*store.Command, through int64) error {
	s.cursor = through
	if len(commands) == 0 {
		return nil
	}
	// Marked before the write, since a write that fails may still have arrived.
	last := commands[len(commands)-1].Sequence
	s.delivered.Store(last)
	s.hub.signs.add(s.cluster, store.Heartbeat{Delivered: last})
	began := time.Now()
	s.lastCommands, s.nextTurn = began, s.hub.pacer.wrote(s.lastCommands, began)

	buffers, _ := scratches.Get().(*scratch)
	defer scratches.Put(buffers)
	buffers.frames = buffers.frames[:0]
	for i, command := range commands {
		if now := time.Now(); !command.Overdue(now) {
			if err := buffers.appendCommand(command); err != nil {
				return &writeError{cause: err}
			}
			s.inFlight, s.carried = s.inFlight+1, true
			s.hub.Metrics.DeliverySeconds.Observe(now.Sub(command.CreatedAt).Seconds())
		}
		if len(buffers.frames) >= writeBytes || (i == len(commands)-1 && len(buffers.frames) > 0) {
			if err := s.write(buffers.frames); err != nil {
				return err
			}
			buffers.frames = buffers.frames[:0]
		}
	}
	return nil
}

// appendCommand encodes a protocol.Command by hand: the payload was checked
// when it was stored, and encoding/json would scan it again.
func (b *scratch) appendCommand(command *store.Command) (err error) {
	data := append(append(b.data[:0], `{"correlationId":"`...), command.ID...)
	data = strconv.AppendInt(append(data, `","sequence":`...), command.Sequence, 10)
	b.data = append(append(append(data, `,"payload":`...), command.Payload...), '}')
	b.frames, err = sse.Append(b.frames, sse.Frame{Event: string(command.Type), Data: b.data})
	return err
}
