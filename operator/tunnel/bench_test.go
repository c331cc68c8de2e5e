package tunnel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// BenchmarkCommand measures the client alone, from a frame of 1 KiB to its ack.
func BenchmarkCommand(b *testing.B) {
	p := newPlatform(b)
	var unacked sync.WaitGroup
	unacked.Add(b.N)
	p.on(func(w http.ResponseWriter, c call) bool {
		acks := strings.Count(c.body, `"response"`)
		if c.path == protocol.PathAcks {
			reply(w, protocol.BatchAckResponse{})
		} else if acks > 0 {
			w.WriteHeader(http.StatusNoContent)
		}
		unacked.Add(-acks)
		return acks > 0
	})
	o := newOperator(p)
	nothing := func(context.Context, json.RawMessage) (struct{}, error) { return struct{}{}, nil }
	require.NoError(b, tunnel.Handle(o.Client, "t/nothing", nothing, tunnel.HandlerOptions[json.RawMessage]{Concurrent: true}))
	o.start()
	s, filler := p.accept(), strings.Repeat("x", 1024)

	b.ReportAllocs()
	b.ResetTimer()
	var frames []byte
	for i := range b.N {
		frames = fmt.Appendf(frames, "event: t/nothing\ndata: {\"correlationId\":\"%d\",\"sequence\":%[1]d,\"payload\":{\"x\":\"%s\"}}\n\n", i, filler)
		if i%100 == 0 || i == b.N-1 {
			s.write(frames)
			frames = nil
		}
	}
	unacked.Wait()
}

// BenchmarkFullSync measures the client alone, from a full-resync command to
// its ack, with 5,000 objects of 1 KiB.
func BenchmarkFullSync(b *testing.B) {
	p, objects := newPlatform(b), newSource()
	for i := range 5000 {
		objects.put(fmt.Sprint(i), 1, 1024)
	}
	p.on(func(w http.ResponseWriter, c call) bool {
		if c.path == protocol.PathEvents {
			p.with(func() { p.calls = nil })
			reply(w, protocol.EventsResponse{})
		}
		return c.path == protocol.PathEvents
	})
	newOperator(p, objects.attach).start()
	s := p.accept()

	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		s.command(protocol.CommandFullResync, fmt.Sprint(i), "{}")
		require.Equal(b, protocol.AckOk, p.awaitAck(fmt.Sprint(i)).Status)
	}
}
