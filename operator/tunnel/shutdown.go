package tunnel

import (
	"context"
	"encoding/json"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
)

// maxGoodbyeWait keeps an unreachable platform from slowing every shutdown.
const maxGoodbyeWait = 8 * time.Second

// drain lets begun commands finish and flushes their acks and the events. It
// leaves the last tenth of the grace period for the goodbye.
func (c *Client) drain(ctx context.Context, stopHandlers func()) {
	ctx, cancel := context.WithTimeout(ctx, c.config.ShutdownGrace*9/10)
	defer cancel()
	defer time.AfterFunc(c.config.ShutdownGrace*3/4, stopHandlers).Stop()
	close(c.events.sync.stopping)
	if left := c.queue.awaitEmpty(ctx); left > 0 {
		c.log.Warn("stopping with commands that will run again", "commands", left)
	}
	c.events.flush(ctx)
}

// sayGoodbye names no session, so that it also ends one whose hello-ack never
// arrived. The token tells the platform which instance is leaving.
func (c *Client) sayGoodbye(ctx context.Context, stoppingSince time.Time) {
	ctx, cancel := context.WithTimeout(ctx, min(c.config.ShutdownGrace-time.Since(stoppingSince), maxGoodbyeWait))
	defer cancel()
	request := protocol.GoodbyeRequest{ClusterName: c.config.ClusterName, Reason: "shutdown"}
	err := c.api.postJSON(ctx, protocol.PathGoodbye, request, new(json.RawMessage))
	// Behind a load balancer, another replica may well answer.
	if err != nil && link.PlatformStatusOf(err) == 0 && backoff.Sleep(ctx, 100*time.Millisecond, nil) {
		err = c.api.postJSON(ctx, protocol.PathGoodbye, request, new(json.RawMessage))
	}
	if err != nil {
		c.log.Warn("cannot say goodbye", "error", err)
		return
	}
	c.log.Info("said goodbye")
}
