// Package acks sends acks until the platform has stored them.
//
// It has no timer: an ack leaves at once if a sender is free, and otherwise in
// one request with all that gathered meanwhile. An ack that the path refuses
// loses its payload bit by bit, but never its status.
package acks

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/clip"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/operator/tunnel/internal/wait"
	"github.com/appbahn/tunnel/protocol"
)

const (
	maxAcksPerBatch = 1000
	// ackOverhead is the JSON around an ack's id, message and payload.
	ackOverhead = 128
	// suspectAfter is how often an ack fails before it is taken for the cause.
	suspectAfter = 4
)

// How many requests may be in flight. A second keeps one slow reply from
// delaying every ack. More only pay when they would not shrink the batches.
const (
	usualSenders     = 2
	backlogSenders   = 4
	unbatchedSenders = 16
	// largeBacklog is the number of waiting acks that calls for backlogSenders.
	largeBacklog = 128
)

// Platform takes signed calls.
type Platform interface {
	Post(ctx context.Context, call link.Call) error
}

// Queue holds the acks that are not yet stored. It is safe for concurrent use,
// and has goroutines only while it holds any.
type Queue struct {
	platform Platform
	maxBytes int
	log      *slog.Logger

	ctx         context.Context
	running     sync.WaitGroup
	batching    atomic.Bool
	reconnected wait.Signal

	mu      sync.Mutex
	waiting []pending
	senders int
	stopped bool
}

// pending is an ack on its way.
type pending struct {
	protocol.Ack
	commandType protocol.CommandType
	stored      func()
	failures    int
	// alone keeps an ack out of batches, once it may be why one failed.
	alone bool
}

func (p *pending) size() int {
	return ackOverhead + len(p.CorrelationID) + len(p.Response.Message) + len(p.Response.Payload)
}

// New returns a queue whose batches have about maxBytes at most.
func New(platform Platform, maxBytes int, log *slog.Logger) *Queue {
	return &Queue{platform: platform, maxBytes: maxBytes, log: log, reconnected: wait.NewSignal()}
}

// Start lets the queue send until ctx ends. Call it before the first Send.
func (q *Queue) Start(ctx context.Context) { q.ctx = ctx }

// Stop waits for the senders, which end with the context of Start. A later
// ack, from a handler that outlived the shutdown, starts none.
func (q *Queue) Stop() {
	q.mu.Lock()
	q.stopped = true
	q.mu.Unlock()
	q.running.Wait()
}

// SetBatching says whether the platform takes several acks in one request.
func (q *Queue) SetBatching(offered bool) { q.batching.Store(offered) }

// Reconnected cuts a backoff short, as the platform is known to be back.
func (q *Queue) Reconnected() { q.reconnected.Raise() }

// Send queues an ack and returns at once. It calls stored when the platform
// has the ack, or says that it does not know the command.
func (q *Queue) Send(ack protocol.Ack, commandType protocol.CommandType, stored func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, pending{Ack: ack, commandType: commandType, stored: stored})
	if !q.stopped && q.senders < q.sendersWanted() {
		q.senders++
		q.running.Go(q.sendAll)
	}
}

func (q *Queue) sendersWanted() int {
	switch {
	case !q.batching.Load():
		return unbatchedSenders
	case len(q.waiting) >= largeBacklog:
		return backlogSenders
	}
	return usualSenders
}

// sendAll is a sender: it makes one request after another until no ack waits.
func (q *Queue) sendAll() {
	delays := wait.Backoff(100*time.Millisecond, 5*time.Second)
	for batch := q.take(); len(batch) > 0; batch = q.take() {
		post := q.postBatch
		if len(batch) == 1 {
			post = q.postOne
		}
		again, err := post(batch)
		if err == nil {
			q.putBack(again)
			delays.Reset()
			continue
		}
		if q.ctx.Err() == nil && again[0].failures == 0 {
			q.log.Warn("cannot deliver an ack yet", "correlationId", again[0].CorrelationID, "error", err)
		}
		for i := range again {
			again[i].failures++
			again[i].alone = again[i].alone || again[i].failures >= suspectAfter
		}
		q.putBack(again)
		wait.Sleep(q.ctx, max(delays.NextBackOff(), link.RetryAfter(err)), q.reconnected)
	}
}

// take returns the next request's acks. With none, the sender must end.
func (q *Queue) take() []pending {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 || q.ctx.Err() != nil {
		q.senders--
		return nil
	}
	count, size := 1, q.waiting[0].size()
	for q.batching.Load() && !q.waiting[0].alone && count < min(len(q.waiting), maxAcksPerBatch) {
		size += q.waiting[count].size()
		if q.waiting[count].alone || size > q.maxBytes {
			break
		}
		count++
	}
	batch := slices.Clone(q.waiting[:count])
	clear(q.waiting[:count])
	q.waiting = q.waiting[count:]
	return batch
}

// putBack queues acks last, so that one which keeps failing blocks no others.
func (q *Queue) putBack(acks []pending) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, acks...)
}

// postBatch posts several acks. It returns those to send again. An error means
// that all of them failed, and that the next request should wait.
func (q *Queue) postBatch(batch []pending) (again []pending, err error) {
	request := protocol.BatchAckRequest{Acks: make([]protocol.Ack, len(batch))}
	for i := range batch {
		request.Acks[i] = batch[i].Ack
	}
	var reply protocol.BatchAckResponse
	err = q.platform.Post(q.ctx, link.Call{Path: protocol.PathAcks, Request: request, Reply: &reply})
	// A 404 may be an older replica's, or a proxy's that lists the routes.
	refused := link.RefusesContent(err) || link.StatusOf(err) == http.StatusNotFound
	if err != nil && !refused {
		return batch, err
	}
	for _, rejection := range reply.Rejected {
		if i := rejection.Index; i >= 0 && i < len(batch) {
			batch[i].alone = true
		}
	}
	for _, ack := range batch {
		if refused || ack.alone {
			ack.alone = true
			again = append(again, ack)
		} else {
			ack.stored()
		}
	}
	return again, nil
}

// postOne is postBatch for a batch of one, which has a route of its own.
func (q *Queue) postOne(batch []pending) (again []pending, err error) {
	ack := &batch[0]
	path, suspect := protocol.AckPath(ack.CorrelationID), ack.failures >= suspectAfter
	err = q.platform.Post(q.ctx, link.Call{Path: path, Request: protocol.AckRequest{Response: ack.Response}})
	if suspect && link.IsFirewalled(err) {
		// The ack keeps its result, in case the firewall is refusing everything.
		bare := protocol.Response{Status: ack.Response.Status, Message: "the result was left out: a proxy refused it with 403"}
		err = q.platform.Post(q.ctx, link.Call{Path: path, Request: protocol.AckRequest{Response: bare}})
	}
	unknownCommand := link.PlatformStatusOf(err) == http.StatusNotFound && !protocol.HasCode(err, protocol.CodeNoSuchRoute)
	if err == nil || unknownCommand {
		ack.stored()
		return nil, nil
	}
	// Some proxies close the connection on a large body before their 413 is read.
	tooLarge := suspect && ack.size() > q.maxBytes
	if (link.RefusesContent(err) || tooLarge) && shrink(&ack.Response, ack.commandType, err) {
		q.log.Warn("sending an ack with less of its result", "correlationId", ack.CorrelationID, "error", err)
		return batch, nil
	}
	return batch, err
}

// shortMessageBytes is what is left of a message in an ack that must shrink.
const shortMessageBytes = 256

// shrink halves the payload or drops it, or failing that drops most of the
// message. It reports false when there is nothing left to drop.
func shrink(response *protocol.Response, commandType protocol.CommandType, cause error) bool {
	switch {
	case response.Payload != nil:
		response.Payload = halveResults(commandType, response.Payload)
		if response.Payload == nil {
			response.Message = cmp.Or(response.Message, fmt.Sprintf("the result was left out: %v", cause))
		}
	case len(response.Message) > shortMessageBytes:
		response.Message = clip.Text(response.Message, shortMessageBytes)
	default:
		return false
	}
	return true
}

// halveResults cuts the text in the payload of a built-in command to half its
// size, and keeps every object's outcome. Diffs go first, from the end, and then
// long messages. It returns nil if there is no such text left.
func halveResults(commandType protocol.CommandType, payload json.RawMessage) json.RawMessage {
	var results protocol.ObjectResults
	if commandType.IsCustom() || json.Unmarshal(payload, &results) != nil {
		return nil
	}
	diffBytes := 0
	for _, object := range results.Objects {
		diffBytes += len(object.Diff)
	}
	room, shrunk := diffBytes/2, false
	for i := range results.Objects {
		object := &results.Objects[i]
		switch {
		case len(object.Diff) > room:
			object.Diff = object.Diff[:strings.LastIndexByte(object.Diff[:room], '\n')+1]
			object.DiffTruncated = true
			room, shrunk = 0, true
		case diffBytes == 0 && len(object.Message) > shortMessageBytes:
			object.Message = clip.Text(object.Message, shortMessageBytes)
			shrunk = true
		default:
			room -= len(object.Diff)
		}
	}
	halved, err := json.Marshal(results)
	if err != nil || !shrunk {
		return nil
	}
	return halved
}
