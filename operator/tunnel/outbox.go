package tunnel

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/appbahn/tunnel/protocol"
)

// maxQueuedEventBytes bounds each of the two queues of events.
const maxQueuedEventBytes = 4 << 20

// outbox holds what waits to be uploaded.
type outbox struct {
	filled signal

	mu sync.Mutex
	// changed lists each member of isChanged once, oldest first.
	changed   []protocol.ObjectRef
	isChanged map[protocol.ObjectRef]bool
	// records are audit and custom events, which status events must not displace.
	records, status eventQueue
	inForce         json.RawMessage
	inForceDue      bool
}

type eventQueue struct {
	events []json.RawMessage
	bytes  int
}

func (q *eventQueue) pop() json.RawMessage {
	event := q.events[0]
	q.events[0], q.events = nil, q.events[1:]
	q.bytes -= len(event)
	return event
}

// push returns how many old events it dropped to make room.
func (o *outbox) push(queue *eventQueue, event json.RawMessage) (dropped int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for ; len(queue.events) > 0 && queue.bytes+len(event) > maxQueuedEventBytes; dropped++ {
		queue.pop()
	}
	queue.events = append(queue.events, event)
	queue.bytes += len(event)
	o.filled.raise()
	return dropped
}

func (o *outbox) setInForce(event protocol.SnapshotsInForce) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.inForce, o.inForceDue = mustEncode(event), true
	o.filled.raise()
}

func (o *outbox) repeatInForce() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.inForceDue = o.inForce != nil
	o.filled.raise()
}

// takeEvents fills an upload with the oldest events.
func (o *outbox) takeEvents(into *upload) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.inForceDue && into.add(entry{kind: entryEvent, data: o.inForce}) {
		o.inForceDue = false
	}
	for _, queue := range []*eventQueue{&o.records, &o.status} {
		for len(queue.events) > 0 && into.add(entry{kind: entryEvent, data: queue.events[0]}) {
			queue.pop()
		}
	}
}

func (o *outbox) markChanged(ref protocol.ObjectRef) {
	// The name is read afresh, whichever incarnation has it by then.
	ref.UID = ""
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isChanged[ref] {
		return
	}
	if o.isChanged == nil {
		o.isChanged = map[protocol.ObjectRef]bool{}
	}
	o.isChanged[ref] = true
	o.changed = append(o.changed, ref)
	o.filled.raise()
}

// takeChanged unmarks an object before it is read, so that no change is missed.
func (o *outbox) takeChanged() protocol.ObjectRef {
	o.mu.Lock()
	defer o.mu.Unlock()
	ref := o.changed[0]
	o.changed = o.changed[1:]
	delete(o.isChanged, ref)
	if len(o.changed) == 0 {
		o.changed, o.isChanged = nil, nil
	}
	return ref
}

// putFirst returns an object that did not fit. At the back, a large one might
// never get its turn.
func (o *outbox) putFirst(ref protocol.ObjectRef) {
	o.markChanged(ref)
	o.mu.Lock()
	defer o.mu.Unlock()
	at := slices.Index(o.changed, ref)
	copy(o.changed[1:], o.changed[:at])
	o.changed[0] = ref
}

func (o *outbox) changedCount() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.changed)
}

func (o *outbox) length() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	length := len(o.changed) + len(o.records.events) + len(o.status.events)
	if o.inForceDue {
		length++
	}
	return length
}
