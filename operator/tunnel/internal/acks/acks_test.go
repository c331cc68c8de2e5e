package acks_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel/internal/acks"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
)

// fixture is a queue whose requests wait until the test answers them.
type fixture struct {
	*acks.Queue
	requests chan request
	stored   atomic.Int32
}

type request struct {
	link.Call
	answer chan error
}

func (r request) response() protocol.Response { return r.Request.(protocol.AckRequest).Response }

func withQueue(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{requests: make(chan request, 100)}
		f.Queue = acks.New(f, 4<<10, slog.New(slog.DiscardHandler))
		f.Start(t.Context())
		t.Cleanup(f.Stop)
		test(t, f)
	})
}

func (f *fixture) Post(ctx context.Context, call link.Call) error {
	r := request{call, make(chan error)}
	f.requests <- r
	select {
	case err := <-r.answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fixture) send(id string, response protocol.Response) {
	f.Send(protocol.Ack{CorrelationID: id, Response: response}, protocol.CommandDiff, func() { f.stored.Add(1) })
	synctest.Wait()
}

// answer waits for the next request, and returns it once the answer has had its effect.
func (f *fixture) answer(err error) request {
	r := <-f.requests
	r.answer <- err
	synctest.Wait()
	return r
}

var (
	ok          = protocol.Response{Status: protocol.AckOk}
	errTooLarge = &protocol.Problem{Status: http.StatusRequestEntityTooLarge}
)

// gather returns the request in which count acks go while two senders are busy.
func (f *fixture) gather(count int) request {
	f.SetBatching(true)
	for i := range 2 + count {
		f.send(fmt.Sprint(i-2), ok)
	}
	f.answer(nil)
	f.answer(nil)
	return <-f.requests
}

func TestOnlyTheAckThatABatchRejectsIsSentAgain(t *testing.T) {
	withQueue(t, func(t *testing.T, f *fixture) {
		batch := f.gather(5)
		require.Len(t, batch.Request.(protocol.BatchAckRequest).Acks, 5)
		batch.Reply.(*protocol.BatchAckResponse).Rejected = []protocol.Rejection{{Index: 3}, {Index: 3}, {Index: 99}, {Index: -1}}
		batch.answer <- nil
		require.Equal(t, protocol.AckPath("3"), f.answer(nil).Path)
		require.EqualValues(t, 7, f.stored.Load())
		require.Empty(t, f.requests)
	})
}

func TestABatchThatFindsNoRouteGoesOneByOne(t *testing.T) {
	withQueue(t, func(t *testing.T, f *fixture) {
		began := time.Now()
		f.gather(3).answer <- &protocol.Problem{Status: http.StatusNotFound}
		for i := range 3 {
			require.Equal(t, protocol.AckPath(fmt.Sprint(i)), f.answer(nil).Path)
		}
		require.Zero(t, time.Since(began))
	})
}

func TestFailuresBackOffUntilAReconnect(t *testing.T) {
	withQueue(t, func(t *testing.T, f *fixture) {
		f.send("1", ok)
		outage := errors.New("connection refused")
		for range 10 {
			f.answer(outage)
		}
		last := time.Now()
		f.answer(&protocol.Problem{Status: http.StatusTooManyRequests, RetryAfter: time.Minute})
		require.InDelta(t, 3.75, time.Since(last).Seconds(), 1.26)

		last = time.Now()
		f.answer(outage)
		f.Reconnected()
		require.Zero(t, f.stored.Load())
		f.answer(nil)
		require.Equal(t, time.Minute, time.Since(last))
		require.EqualValues(t, 1, f.stored.Load())
	})
}

func TestAFirewallIsOfferedTheStatusAloneFromItsFifthRefusal(t *testing.T) {
	withQueue(t, func(t *testing.T, f *fixture) {
		whole := protocol.Response{Status: protocol.AckConflict, Payload: json.RawMessage(`"DROP TABLE"`)}
		f.send("1", whole)
		forbidden := &protocol.Problem{Status: http.StatusForbidden}
		for range 5 {
			require.Equal(t, whole, f.answer(forbidden).response())
		}
		bare := f.answer(forbidden).response()
		require.Equal(t, protocol.AckConflict, bare.Status)
		require.Nil(t, bare.Payload)
		require.Equal(t, whole, f.answer(nil).response(), "the firewall was refusing everything")
	})
}

func TestAnAckThatIsTooLargeLosesItsDiffsBeforeItsOutcomes(t *testing.T) {
	withQueue(t, func(t *testing.T, f *fixture) {
		payload, err := json.Marshal(protocol.ObjectResults{Objects: []protocol.ObjectResult{
			{Diff: "+a\n+b\n"}, {Diff: "+c\n+d\n", Message: strings.Repeat("x", 1000)},
		}})
		require.NoError(t, err)
		f.send("1", protocol.Response{Status: protocol.AckOk, Payload: payload})
		for _, want := range []string{"6 6 1000", "6 0 1000", "3 0 1000", "0 0 1000", "0 0 256"} {
			var got protocol.ObjectResults
			require.NoError(t, json.Unmarshal(f.answer(errTooLarge).response().Payload, &got))
			require.Equal(t, want, fmt.Sprint(len(got.Objects[0].Diff), len(got.Objects[1].Diff), len(got.Objects[1].Message)))
		}
		last := f.answer(nil).response()
		require.Nil(t, last.Payload)
		require.Contains(t, last.Message, "the result was left out")
	})
}

func TestNothingIsSentAfterStop(t *testing.T) {
	withQueue(t, func(t *testing.T, f *fixture) {
		f.Stop()
		f.send("late", ok)
		require.Empty(t, f.requests)
	})
}
