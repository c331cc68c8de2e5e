package tunnel

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/sse"
)

// streamTrial is what became of a test stream.
type streamTrial struct {
	frames int
	// first, last and ended count from the request.
	first, last, ended time.Duration
	// err is nil if the stream ran to its planned end.
	err error
}

func (d *doctor) checkStream(ctx context.Context) []Finding {
	const remedy = "The operator polls instead, which works but adds delay. To stream, turn off response buffering for " +
		protocol.BasePath + " in each proxy."
	trial := d.tryStream(ctx)
	if ctx.Err() != nil {
		return []Finding{failed("buffering", ctx.Err(), "")}
	}
	if trial.frames == 0 && trial.ended < 2*time.Second {
		return []Finding{failed("buffering", trial.err, "Check that the proxy passes GET requests and text/event-stream replies.")}
	}
	buffering := passed("buffering", "none: the first frame took %s", trial.first.Round(time.Millisecond))
	// Frames leave a second apart, so a buffer shows in their arriving together.
	if trial.frames == 0 || trial.first > maxHelloWait || (trial.frames > 2 && trial.last-trial.first < time.Second/2) {
		buffering = warned("buffering", "a proxy holds the stream's frames back", remedy)
	}
	if trial.err != nil {
		return []Finding{buffering, warned("response time",
			fmt.Sprintf("the stream was cut after %s: %v", trial.ended.Round(time.Second), trial.err),
			"The operator reconnects and loses nothing. For fewer reconnects, raise the proxy's response timeout.")}
	}
	return []Finding{buffering, passed("response time", "no cap within %s", d.watch)}
}

func (d *doctor) tryStream(ctx context.Context) (trial streamTrial) {
	ctx, cancel := context.WithTimeout(ctx, d.watch+protocol.DefaultKeepalive)
	defer cancel()
	began := time.Now()
	defer func() { trial.ended = time.Since(began) }()
	body, err := d.api.stream(ctx, d.key, protocol.PathCheck, url.Values{"seconds": {strconv.Itoa(int(d.watch.Seconds()))}})
	if err != nil {
		return streamTrial{err: err}
	}
	defer func() { _ = body.Close() }()
	for frames := sse.NewReader(body, d.config.MaxFrameBytes); ; {
		var frame sse.Frame
		if frame, trial.err = frames.Next(); trial.err != nil {
			return trial
		}
		trial.last = time.Since(began)
		if trial.frames++; trial.frames == 1 {
			trial.first = trial.last
		}
		if frame.Event == protocol.FrameDisconnect {
			return trial
		}
	}
}
