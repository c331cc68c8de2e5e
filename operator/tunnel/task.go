package tunnel

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/order"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/sse"
)

// CommandInfo describes the command that a handler is running.
type CommandInfo struct {
	// CorrelationID is the same on every run, so it serves as an idempotency key.
	CorrelationID string
	Type          protocol.CommandType
	// Attempt counts this process's runs of the command, from 1.
	Attempt int
}

type commandKey struct{}

// CommandFrom returns the zero value for a context that is not a handler's.
func CommandFrom(ctx context.Context) CommandInfo {
	info, _ := ctx.Value(commandKey{}).(CommandInfo)
	return info
}

// task is a command from its arrival until its ack is stored.
type task struct {
	commandHeader
	handler *handler
	run     func(context.Context) (json.RawMessage, error)
	size    int

	// The queue's lock guards these.
	ticket order.Ticket[*task]
	begun  bool
	// overdue is set while a handler outlives its Timeout ack.
	overdue bool

	// These belong to whoever has the ack in hand.
	response protocol.Response
	finished time.Time
	failures int
	alone    bool
}

// newTask returns a task with no id for a frame that is not a command.
func (c *Client) newTask(frame sse.Frame) *task {
	h := c.handlers.byType[frame.Event]
	if h == nil {
		err := fmt.Errorf("this operator has no handler for %.253q", frame.Event)
		return failedTask(nil, frame.Data, Fail(protocol.AckUnsupported, err))
	}
	t := &task{handler: h, size: len(frame.Data)}
	if err := c.guard(func() error { return h.decode(frame.Data, t) }); err != nil {
		return failedTask(h, frame.Data, err)
	}
	return t
}

// failedTask acks err without waiting for any other command.
func failedTask(h *handler, data []byte, err error) *task {
	if h == nil {
		h = &handler{commandType: "unknown", timeout: time.Minute}
	}
	return &task{
		commandHeader: readHeader(data), handler: h,
		run: func(context.Context) (json.RawMessage, error) { return nil, err },
	}
}

// guard turns a panic in the user's code into an error.
func (c *Client) guard(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.log.Error("recovered from a panic", "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}
