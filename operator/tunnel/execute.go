package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
	"github.com/appbahn/tunnel/protocol"
)

const maxMessageBytes = 16 << 10

// execute runs a task and hands its response to the acker.
func (q *queue) execute(t *task) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(q.lifetime, t.handler.timeout)
	defer cancel()
	// A handler that heeds its context gets a moment to give its own account.
	hung := time.AfterFunc(t.handler.timeout+min(t.handler.timeout, 5*time.Second), func() {
		if q.markOverdue(t) {
			q.finish(t, began, protocol.Response{
				Status: protocol.AckTimeout, Message: "the handler is still running after " + t.handler.timeout.String(),
			})
		}
	})
	payload, err := q.attempt(ctx, t)
	hung.Stop()
	switch {
	case !q.markReturned(t):
	case err != nil && (q.lifetime.Err() != nil || errors.Is(err, ErrAbandon)):
		q.abandon(t)
	default:
		q.finish(t, began, responseFor(payload, err, ctx.Err() != nil))
	}
}

func (q *queue) attempt(ctx context.Context, t *task) (payload json.RawMessage, err error) {
	retry := backoff.Backoff{First: 100 * time.Millisecond, Cap: 5 * time.Second}
	for info := (CommandInfo{CorrelationID: t.CorrelationID, Type: t.handler.commandType, Attempt: 1}); ; info.Attempt++ {
		err = q.guard(func() (err error) {
			payload, err = t.run(context.WithValue(ctx, commandKey{}, info))
			return err
		})
		if !shouldRetry(err) || !backoff.Sleep(ctx, retry.Next(), nil) {
			return payload, err
		}
		q.log.Debug("running a command again", "correlationId", t.CorrelationID, "error", err)
	}
}

func responseFor(payload json.RawMessage, err error, late bool) protocol.Response {
	if err == nil {
		return protocol.Response{Status: protocol.AckOk, Payload: payload}
	}
	status := protocol.AckInternalError
	if marked, ok := errors.AsType[*Error](err); ok && marked.Status.Known() && marked.Status != protocol.AckOk {
		status = marked.Status
	} else if late {
		status = protocol.AckTimeout
	}
	return protocol.Response{Status: status, Message: clip(err.Error(), maxMessageBytes), Payload: payload}
}

func (q *queue) finish(t *task, began time.Time, response protocol.Response) {
	t.response, t.finished = response, time.Now()
	commandType, took := t.handler.commandType, t.finished.Sub(began)
	q.metrics.commandFinished(commandType, response.Status, took)
	level := slog.LevelInfo
	if commandType == protocol.CommandPing || strings.Contains(string(commandType), "/") {
		level = slog.LevelDebug
	}
	if response.Status != protocol.AckOk {
		q.log.Warn("a command failed", "correlationId", t.CorrelationID, "type", commandType,
			"status", response.Status, "error", response.Message)
	} else if q.log.Enabled(q.lifetime, level) {
		q.log.Log(q.lifetime, level, "ran a command", "correlationId", t.CorrelationID, "type", commandType, "took", took)
	}
	q.acks.add(t)
}

func clip(text string, maxBytes int) string {
	const mark = "…"
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes-len(mark)], "") + mark
}
