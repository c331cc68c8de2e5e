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
