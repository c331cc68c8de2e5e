package upload

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/appbahn/tunnel/operator/tunnel/internal/clip"
	"github.com/appbahn/tunnel/operator/tunnel/internal/guard"
	"github.com/appbahn/tunnel/operator/tunnel/internal/wait"
	"github.com/appbahn/tunnel/protocol"
)

// capabilityReport keeps the platform's copy of [Config.Capabilities] current.
type capabilityReport struct {
	source   func() *protocol.Capabilities
	maxBytes int
	sender   *sender
	retries  *backoff.ExponentialBackOff
	log      *slog.Logger

	// offered holds while the platform announces the feature.
	offered atomic.Bool
	// due asks for a look at the source, and lost for a send even if nothing has changed.
	due, lost atomic.Bool

	// These belong to the uploader's goroutine.
	storedDigest [sha256.Size]byte
	notBefore    time.Time
}

// repeat has the report sent even if it has not changed.
func (r *capabilityReport) repeat() {
	r.lost.Store(true)
	r.due.Store(true)
}

// untilDue is the time until deliverIfDue has something to do.
func (r *capabilityReport) untilDue() time.Duration {
	if r.source == nil || !r.offered.Load() || !r.due.Load() {
		return wait.Forever
	}
	return time.Until(r.notBefore)
}

// deliverIfDue sends the report if the platform lacks it. It fails only at shutdown.
func (r *capabilityReport) deliverIfDue(ctx context.Context) error {
	if r.untilDue() > 0 {
		return nil
	}
	r.due.Store(false)
	// A panic is logged and leaves no report, and the next change asks again.
	report, _ := guard.Call(r.log, func() (*protocol.Capabilities, error) { return r.source(), nil })
	if report == nil {
		return nil
	}
	digest := sha256.Sum256(mustEncode(report))
	if lost := r.lost.Swap(false); digest == r.storedDigest && !lost {
		return nil
	}
	stored, err := r.deliver(ctx, *report)
	if stored {
		r.storedDigest = digest
		r.retries.Reset()
		return nil
	}
	// During a rolling upgrade the post may have landed on an older replica.
	r.notBefore = time.Now().Add(r.retries.NextBackOff())
	r.repeat()
	return err
}

// deliver halves a report for as long as a proxy refuses it.
func (r *capabilityReport) deliver(ctx context.Context, report protocol.Capabilities) (stored bool, err error) {
	limit := r.maxBytes - envelopeBytes
	for {
		event := encodeWithin(report, limit)
		b := &batch{entries: []entry{{kind: entryEvent, data: event}}}
		err := r.sender.send(ctx, b, true)
		if _, refused := errors.AsType[refusedError](err); !refused {
			return err == nil && !b.rejected, err
		}
		limit = min(limit, len(event)) / 2
		if limit < envelopeBytes {
			r.log.Warn("cannot report what the operator allows", "error", err)
			return false, nil
		}
	}
}

// encodeWithin leaves out the kinds that do not fit in maxBytes. It keeps
// broken kinds first, then mirrored ones, and does not change their order.
func encodeWithin(report protocol.Capabilities, maxBytes int) json.RawMessage {
	kinds := slices.Clone(report.Kinds)
	byPriority := make([]int, len(kinds))
	for i := range kinds {
		kinds[i].Error = clip.Text(kinds[i].Error, protocol.MaxKindErrorBytes)
		byPriority[i] = i
	}
	slices.SortStableFunc(byPriority, func(a, b int) int { return cmp.Compare(priority(kinds[b]), priority(kinds[a])) })

	report.Type, report.Kinds = protocol.EventCapabilities, []protocol.Kind{}
	room := maxBytes - len(mustEncode(report)) - len(`,"truncated":true`)
	fitting := 0
	for _, i := range byPriority[:min(len(kinds), protocol.MaxKinds)] {
		room -= len(mustEncode(kinds[i])) + len(",")
		if room < 0 {
			break
		}
		fitting++
	}
	for _, i := range slices.Sorted(slices.Values(byPriority[:fitting])) {
		report.Kinds = append(report.Kinds, kinds[i])
	}
	report.Truncated = report.Truncated || fitting < len(kinds)
	return mustEncode(report)
}

func priority(kind protocol.Kind) int {
	switch {
	case kind.Error != "":
		return 2
	case kind.Mirrored:
		return 1
	}
	return 0
}
