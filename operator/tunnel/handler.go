package tunnel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/order"
	"github.com/appbahn/tunnel/protocol"
)

// everything is the key that every ordered command shares, and that a command
// which runs alone takes for itself.
const everything = "\x00everything"

// HandlerOptions says how the commands of one type are scheduled.
//
// With neither Order nor Concurrent, a command runs alone: it starts after the
// acks of all earlier commands are stored, and later commands wait for its
// own. That is safe whatever it does, and costs a round trip for each command.
type HandlerOptions[P any] struct {
	// Order names what a command touches, so that unrelated ones run side by
	// side. It is called as commands arrive, and must not block.
	Order func(payload P) OrderKeys
	// Concurrent exempts the type from all ordering: its commands wait for no
	// others, and none wait for them.
	Concurrent bool
	// Timeout ends the handler's context, retries included; 2 minutes by
	// default. A handler that ignores it is acked Timeout all the same, but
	// commands that conflict with it wait until it returns.
	Timeout time.Duration
}

// OrderKeys is what one command touches, in names that all types share. Two
// commands conflict if they have a key in common that either lists as
// Exclusive. The later then starts only once the earlier one's ack is stored.
type OrderKeys struct {
	// Exclusive is what the command changes.
	Exclusive []string
	// Shared is what it only relies on, such as its object's namespace.
	Shared []string
}

// Handle makes run the handler of one command type. Call it before
// [Client.Start]. A handler may run more than once for one command.
//
// The payload is decoded into P as JSON, and the command fails with
// InvalidArgument if it does not fit. The result becomes the ack's payload,
// even beside an error; there a zero result is left out. See [Error] for how
// to choose the status or ask for a retry. A panic fails only its command.
func Handle[P, R any](c *Client, commandType protocol.CommandType, run func(context.Context, P) (R, error), options HandlerOptions[P]) error {
	resources := []protocol.CommandType{protocol.CommandApply, protocol.CommandDelete, protocol.CommandDiff}
	switch {
	case !commandType.IsCustom() && !slices.Contains(resources, commandType):
		return fmt.Errorf("cannot handle %q: a custom command type looks like acme.example/rotate", commandType)
	case run == nil:
		return fmt.Errorf("the handler of %s is nil", commandType)
	case options.Concurrent && options.Order != nil:
		return fmt.Errorf("the handler of %s has both Order and Concurrent", commandType)
	case options.Timeout < 0:
		return fmt.Errorf("the handler of %s has a negative Timeout", commandType)
	}
	return c.handlers.add(newHandler(commandType, run, options))
}

func (c *Client) handleBuiltIns() error {
	ping := func(context.Context, struct{}) (struct{}, error) { return struct{}{}, nil }
	rotate := newHandler(protocol.CommandRotateKey, c.keys.rotate, HandlerOptions[struct{}]{
		Order: func(struct{}) OrderKeys { return OrderKeys{Exclusive: []string{"\x00key"}} },
	})
	rotate.afterAck = c.keys.finishRotation
	err := errors.Join(
		c.handlers.add(newHandler(protocol.CommandPing, ping, HandlerOptions[struct{}]{Concurrent: true})),
		c.handlers.add(rotate),
	)
	if c.config.Objects == nil {
		return err
	}
	return errors.Join(err, c.handlers.add(newHandler(protocol.CommandFullResync, c.events.sync.await,
		HandlerOptions[struct{}]{Concurrent: true, Timeout: 15 * time.Minute})))
}

// handler is a registration with its types erased.
type handler struct {
	commandType protocol.CommandType
	timeout     time.Duration
	// decode fills in a task from its frame's data.
	decode func(data []byte, into *task) error
	// afterAck, if set, runs in the background once an Ok is stored.
	afterAck func(context.Context)
}

func newHandler[P, R any](commandType protocol.CommandType, run func(context.Context, P) (R, error), options HandlerOptions[P]) *handler {
	h := &handler{commandType: commandType, timeout: cmp.Or(options.Timeout, 2*time.Minute)}
	h.decode = func(data []byte, into *task) error {
		var command command[P]
		if err := command.decode(data); err != nil {
			return Fail(protocol.AckInvalidArgument, fmt.Errorf("the payload does not fit %s: %w", commandType, err))
		}
		into.commandHeader = command.commandHeader
		into.ticket.Claims = options.claims(command.Payload)
		into.run = func(ctx context.Context) (json.RawMessage, error) { return encodeResult(run(ctx, command.Payload)) }
		return nil
	}
	return h
}

func (o HandlerOptions[P]) claims(payload P) []order.Claim {
	switch {
	case o.Concurrent:
		return nil
	case o.Order == nil:
		return []order.Claim{{Key: everything, Exclusive: true}}
	}
	keys := o.Order(payload)
	return order.Claims(keys.Exclusive, append(slices.Clip(keys.Shared), everything))
}

func encodeResult[R any](result R, failure error) (json.RawMessage, error) {
	if _, empty := any(result).(struct{}); empty || (failure != nil && reflect.ValueOf(&result).Elem().IsZero()) {
		return nil, failure
	}
	payload, err := json.Marshal(result)
	if err != nil {
		return nil, errors.Join(failure, fmt.Errorf("encode the result: %w", err))
	}
	if string(payload) == "null" {
		return nil, failure
	}
	return payload, failure
}

// registry is read without its lock once it is frozen.
type registry struct {
	mu     sync.Mutex
	frozen bool
	byType map[string]*handler
}

func (r *registry) add(h *handler) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.frozen:
		return fmt.Errorf("cannot add a handler of %s after Start", h.commandType)
	case r.byType[string(h.commandType)] != nil:
		return fmt.Errorf("%s already has a handler", h.commandType)
	case r.byType == nil:
		r.byType = map[string]*handler{}
	}
	r.byType[string(h.commandType)] = h
	return nil
}

// freeze reports false if the registry was frozen before.
func (r *registry) freeze() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := !r.frozen
	r.frozen = true
	return first
}

func (r *registry) types() []string { return slices.Sorted(maps.Keys(r.byType)) }
