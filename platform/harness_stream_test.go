package platform_test

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/sse"
)

// stream is an open response of frames. It is read only on demand, so one
// that a test leaves alone is a client that has stalled.
type stream struct {
	t      testing.TB
	body   io.Closer
	reader *sse.Reader
	hello  protocol.HelloAck
}

func (o *operator) openStream(path string, options ...requestOption) (*stream, error) {
	options = append(options, withBearer(o.bearer))
	response, err := o.platform.open(http.MethodGet, protocol.BasePath+path, nil, options...) //nolint:bodyclose // The stream has it.
	if err != nil {
		return nil, err
	}
	return newStream(o.t, response.Body), nil
}

func newStream(t testing.TB, body io.ReadCloser) *stream {
	s := &stream{t: t, body: body, reader: sse.NewReader(body, protocol.DefaultMaxFrameBytes)}
	t.Cleanup(s.close)
	return s
}

func (o *operator) streamPath(query protocol.StreamQuery) string {
	query.ClusterName = cmp.Or(query.ClusterName, o.name)
	query.ProtocolVersion = cmp.Or(query.ProtocolVersion, protocol.Version)
	return protocol.PathCommands + "?" + query.Values().Encode()
}

func (o *operator) tryConnect(query protocol.StreamQuery) error {
	return errorOf(o.openStream(o.streamPath(query)))
}

func (o *operator) connect(query protocol.StreamQuery) *stream {
	o.t.Helper()
	s := must(o.openStream(o.streamPath(query)))(o.t)
	s.hello = expect[protocol.HelloAck](s, protocol.FrameHelloAck)
	return s
}

func (s *stream) close() { _ = s.body.Close() }

// read returns the next frame, or false at the stream's end.
func (s *stream) read() (sse.Frame, bool) {
	s.t.Helper()
	watchdog := time.AfterFunc(waitTimeout, s.close)
	frame, err := s.reader.Next()
	require.True(s.t, watchdog.Stop(), "the stream neither sent a frame nor ended")
	if err != nil {
		return frame, false
	}
	require.NoError(s.t, documented().checkFrame(frame), "an undocumented %s frame", frame.Event)
	return frame, true
}

// readBut skips frames of the given names.
func (s *stream) readBut(skipped ...string) (sse.Frame, bool) {
	s.t.Helper()
	for deadline := time.Now().Add(waitTimeout); ; {
		if frame, open := s.read(); !open || !slices.Contains(skipped, frame.Event) {
			return frame, open
		}
		require.True(s.t, time.Now().Before(deadline), "the stream sends only %s", skipped)
	}
}

// expect returns the data of the next frame that is not a keepalive.
func expect[T any](s *stream, event string) T {
	s.t.Helper()
	frame, open := s.readBut(protocol.FrameKeepalive)
	require.True(s.t, open, "the stream ended before a %s frame", event)
	require.Equal(s.t, event, frame.Event, "%.500s", frame.Data)
	return decode[T](s.t, frame.Data)
}

// expectPings requires that the next frames are exactly these commands. To show
// that something was not sent, a test expects a ping that it enqueued later.
func (s *stream) expectPings(ids ...string) {
	s.t.Helper()
	for _, id := range ids {
		require.Equal(s.t, id, expect[protocol.Command](s, string(protocol.CommandPing)).CorrelationID)
	}
}

func (s *stream) expectKeepalives(count int) {
	s.t.Helper()
	for range count {
		frame, _ := s.read()
		require.Equal(s.t, sse.Frame{Event: protocol.FrameKeepalive, Data: []byte("{}")}, frame)
	}
}

func (s *stream) expectDisconnect(reason protocol.DisconnectReason) protocol.Disconnect {
	s.t.Helper()
	disconnect := expect[protocol.Disconnect](s, protocol.FrameDisconnect)
	require.Equal(s.t, reason, disconnect.Reason)
	s.expectEnd()
	return disconnect
}

func (s *stream) expectEnd() {
	s.t.Helper()
	frame, open := s.readBut(protocol.FrameKeepalive, protocol.FrameDisconnect)
	require.False(s.t, open, "the stream went on with %s %.500s", frame.Event, frame.Data)
}
