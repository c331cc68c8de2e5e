package stream

import (
	"context"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel/internal/api"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/sse"
	"github.com/appbahn/tunnel/protocol/token"
)

var testKey = sync.OnceValues(token.GenerateKey)

// fixture is all that surrounds a connector: its transport, pool, keys and receiver.
type fixture struct {
	pending   atomic.Bool
	resets    atomic.Int32
	responses chan response
	// heard gets a line for each thing that the receiver is told.
	heard chan string
}

// response is the platform's end of one request for commands.
type response struct {
	*io.PipeWriter
	query protocol.StreamQuery
}

func (r response) send(event, data string) {
	_, _ = fmt.Fprintf(r, "event: %s\ndata: %s\n\n", event, data)
}

func (r response) hello(sessionID string) {
	r.send(protocol.FrameHelloAck, fmt.Sprintf(`{"sessionId":%q,"keepaliveSeconds":10}`, sessionID))
}

func withConnector(t *testing.T, f *fixture, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f.responses, f.heard = make(chan response, 100), make(chan string, 1000)
		log := slog.New(slog.DiscardHandler)
		platform := api.New(f, api.Identity{ClusterName: "edge", InstanceID: "1"}, time.Now, func(protocol.Code) {}, log)
		go New(Config{MaxFrameBytes: 100}, platform, f, f, f, func() {}, log).Run(t.Context())
		test(t, f)
	})
}

func (f *fixture) Post(_ context.Context, call link.Call) error {
	status := protocol.StatusApproved
	if f.pending.Load() {
		status = protocol.StatusPending
	}
	return json.Unmarshal(fmt.Appendf(nil, `{"status":%q}`, status), call.Reply)
}

func (f *fixture) Stream(ctx context.Context, _ string, values url.Values, _ string) (io.ReadCloser, error) {
	httptrace.ContextClientTrace(ctx).WroteHeaders()
	query, err := protocol.ParseStreamQuery(values)
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	f.responses <- response{writer, query}
	return reader, err
}

func (*fixture) ReloadCA() error { return nil }
func (f *fixture) Reset()        { f.resets.Add(1) }

func (*fixture) Current() *rsa.PrivateKey {
	key, _ := testKey()
	return key
}

func (f *fixture) WithKnownKey(_ context.Context, use func(*rsa.PrivateKey) error) error {
	return use(f.Current())
}

func (*fixture) BeforeRequest(*protocol.StreamQuery) {}
func (f *fixture) SessionEnded()                     { f.heard <- "ended" }
func (f *fixture) FellBack(string)                   { f.heard <- "fell back" }
func (f *fixture) Disconnected(cause error)          { f.heard <- cause.Error() }

func (f *fixture) Hello(_ protocol.HelloAck, opened *Session) {
	if opened != nil {
		f.heard <- "opened " + opened.ID
	}
}

// Frame takes a frame's data for its sequence number, and a slow frame takes an hour.
func (f *fixture) Frame(_ context.Context, frame sse.Frame, tooLarge *sse.FrameTooLargeError) (sequence int64, _ error) {
	if frame.Event == "slow" {
		time.Sleep(time.Hour)
	}
	f.heard <- fmt.Sprint(frame.Event, " ", tooLarge != nil)
	_ = json.Unmarshal(frame.Data, &sequence)
	return sequence, nil
}

func (f *fixture) expect(t *testing.T, lines ...string) {
	t.Helper()
	for _, line := range lines {
		require.Equal(t, line, <-f.heard)
	}
}

func TestASilentStreamIsReplacedButASlowReceiverIsNoSilence(t *testing.T) {
	withConnector(t, &fixture{}, func(t *testing.T, f *fixture) {
		r := <-f.responses
		r.hello("a")
		time.Sleep(24 * time.Second)
		r.send(protocol.FrameKeepalive, "{}")
		r.send("large", fmt.Sprintf("%0200d", 0))
		r.send("slow", "1")
		f.expect(t, "opened a", "large true", "slow false")

		silentSince := time.Now()
		f.expect(t, "ended", "the connection went silent: nothing for 25s")
		require.False(t, (<-f.responses).query.Poll)
		require.Less(t, time.Since(silentSince), 30*time.Second)
		require.EqualValues(t, 1, f.resets.Load())
	})
}

func TestABufferedStreamFallsBackToPollsForEverLongerPeriods(t *testing.T) {
	withConnector(t, &fixture{}, func(t *testing.T, f *fixture) {
		r := <-f.responses
		for _, limit := range []float64{80, 160, 320, 320} {
			require.False(t, r.query.Poll)
			began := time.Now()
			r = <-f.responses
			require.Equal(t, MaxHelloWait, time.Since(began))
			require.Empty(t, r.query.SessionID)

			began = time.Now()
			for ; r.query.Poll; r = <-f.responses {
				r.hello("a")
				time.Sleep(time.Second)
				require.NoError(t, r.Close())
			}
			require.InDelta(t, limit*0.75, time.Since(began).Seconds(), limit*0.25+1)
			f.expect(t, "ended", "fell back", "opened a", "ended")
		}
	})
}

func TestPollsResumeAfterTheLastCommandOfTheirSession(t *testing.T) {
	withConnector(t, &fixture{}, func(t *testing.T, f *fixture) {
		<-f.responses
		r := <-f.responses
		// poll answers one, and returns the delay before the next.
		poll := func(sessionID, sequence string) time.Duration {
			began := time.Now()
			r.hello(sessionID)
			r.send("frame", sequence)
			require.NoError(t, r.Close())
			r = <-f.responses
			return time.Since(began)
		}
		require.Zero(t, poll("a", "7"))
		require.Equal(t, minEmptyPoll, poll("a", "0"))
		require.EqualValues(t, 7, r.query.After)
		poll("b", "0")
		require.Equal(t, "b", r.query.SessionID)
		require.Zero(t, r.query.After)
	})
}

func TestAnApprovalTakesEffectWithinFiveSeconds(t *testing.T) {
	f := &fixture{}
	f.pending.Store(true)
	withConnector(t, f, func(t *testing.T, f *fixture) {
		for range 20 {
			f.expect(t, "the key is PENDING")
		}
		require.Empty(t, f.responses)
		f.pending.Store(false)
		approved := time.Now()
		<-f.responses
		require.LessOrEqual(t, time.Since(approved), 5*time.Second)
	})
}
