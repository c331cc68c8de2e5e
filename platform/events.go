package platform

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/appbahn/tunnel/platform/internal/jsoncheck"
	"github.com/appbahn/tunnel/platform/internal/mirror"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/protocol"
)

// ErrRetry makes the operator send the batch again, when an event handler's
// error wraps it. The cluster's later events wait until it is taken.
var ErrRetry = errors.New("try again later")

// HandleEvent passes events of a type of your own, such as
// acme.example/backup-done, to handle, in each cluster's order. An event may
// come more than once. An error or a panic rejects it for good, unless the
// error wraps [ErrRetry]. Register the handler on every replica.
func HandleEvent[Event any](p *Platform, eventType protocol.EventType, handle func(ctx context.Context, clusterName string, event Event) error) error {
	if !eventType.IsCustom() {
		return fmt.Errorf("event type %q must have the form acme.example/name", eventType)
	}
	var handler mirror.Handler = func(ctx context.Context, clusterName string, payload json.RawMessage) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				p.config.Logger.Error("An event handler panicked", "cluster", clusterName, "type", eventType, "cause", cause, "stack", string(debug.Stack()))
				err = errors.New("the platform's handler panicked")
			}
		}()
		var event Event
		if len(payload) > 0 {
			if err := json.Unmarshal(payload, &event); err != nil {
				return fmt.Errorf("payload: %w", jsoncheck.Explain(err))
			}
		}
		return markRetry(handle(ctx, clusterName, event))
	}
	if _, taken := p.eventHandlers.LoadOrStore(eventType, handler); taken {
		return fmt.Errorf("event type %q already has a handler", eventType)
	}
	return nil
}

// eventHandler returns nil for a type that has none.
func (p *Platform) eventHandler(eventType protocol.EventType) mirror.Handler {
	stored, _ := p.eventHandlers.Load(eventType)
	handler, _ := stored.(mirror.Handler)
	return handler
}

// markRetry tells the mirror which of a handler's errors fail the whole batch:
// ErrRetry, and a 503 problem such as one that a [Sender] returned.
func markRetry(err error) error {
	if errors.Is(err, ErrRetry) {
		return errors.Join(mirror.ErrRetry, refusal.New(protocol.CodeUnavailable, "%v", err))
	}
	if problem, ok := errors.AsType[*protocol.Problem](err); ok && problem.Status == http.StatusServiceUnavailable {
		return errors.Join(mirror.ErrRetry, problem)
	}
	return err
}
