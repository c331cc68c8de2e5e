package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// countedSource has no objects, and counts full syncs.
type countedSource struct{ lists atomic.Int32 }

func (s *countedSource) List(context.Context) ([]protocol.ObjectRef, error) {
	s.lists.Add(1)
	return nil, nil
}

func (*countedSource) Get(context.Context, protocol.ObjectRef) (json.RawMessage, error) {
	return nil, nil
}

func TestProxyThatCutsEveryResponseLosesNothing(t *testing.T) {
	t.Parallel()
	const commands = 120
	type step struct {
		Number int
		Filler string
	}
	filler := strings.Repeat("x", 1000)
	platform := harness.StartPlatform(t, usualKeepalive)
	var streams atomic.Int64
	proxy := startFaultyPath(t, platform, faultproxy.Faults{
		CutAfter: time.Second,
		Decide: func(r *http.Request) (action faultproxy.Action) {
			// Two streams in three end inside a frame, each at another place.
			if asksForCommands(r) && streams.Add(1)%3 != 0 {
				action.CutAfterBytes = 8000 + 37*streams.Load()
			}
			return action
		},
	})
	config, source := agentConfig(t, platform, proxy.URL()), &countedSource{}
	config.Objects = source
	agent, backlogged := newAgent(t, config), make(chan struct{})
	var last atomic.Int64
	require.NoError(t, tunnel.Handle(agent, "test.example/step", func(ctx context.Context, s step) (struct{}, error) {
		select {
		case <-backlogged:
		case <-ctx.Done():
		}
		assert.Equal(t, filler, s.Filler)
		assert.EqualValues(t, s.Number, last.Add(1), "each runs once, in order")
		time.Sleep(10 * time.Millisecond) // The work, which must outlast many streams.
		return struct{}{}, nil
	}, tunnel.HandlerOptions[step]{}))
	runAgent(t, agent)
	platform.WaitOnline(agentCluster)

	var final *admin.Command
	for number := 1; number <= commands; number++ {
		payload := fmt.Appendf(nil, `{"Number":%d,"Filler":%q}`, number, filler)
		final = platform.Enqueue(agentCluster, admin.CommandRequest{Type: "test.example/step", Payload: payload})
	}
	close(backlogged)
	// A backoff that grew would reach its cap of 30 s after 8 streams.
	platform.WaitCluster(agentCluster, func(c *assert.CollectT, seen *admin.Cluster) {
		assert.True(t, seen.Online, "a reconnect is no outage")
		assert.Zero(c, seen.QueueDepth)
		assert.Greater(c, streams.Load(), int64(15))
	})
	platform.WaitSucceeded(final)
	require.EqualValues(t, commands, last.Load())
	require.EqualValues(t, 1, source.lists.Load(), "one full sync, at the start")
}
