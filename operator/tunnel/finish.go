package tunnel

// maxFinishedIDs is where the client opens a new stream just to be able to
// forget, which bounds its memory on a stream that never breaks.
const maxFinishedIDs = 200_000

// finishedIDs remembers commands whose acks are stored, for as long as a
// stream may still repeat them.
type finishedIDs struct {
	// opened counts requests for commands, polls included.
	opened uint64
	// storedDuring maps an id to the request that was the latest when its ack
	// was stored. Only a later request is sure not to bring it again.
	storedDuring map[string]uint64
}

func (f *finishedIDs) has(id string) bool {
	_, ok := f.storedDuring[id]
	return ok
}

func (f *finishedIDs) add(id string) {
	if f.storedDuring == nil {
		f.storedDuring = map[string]uint64{}
	}
	f.storedDuring[id] = f.opened
}

// opening precedes each request for commands.
func (q *queue) opening() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.finished.opened++
}

// forgetFinished follows the hello-ack of the latest request.
func (q *queue) forgetFinished() {
	q.mu.Lock()
	defer q.mu.Unlock()
	old := q.finished.storedDuring
	// A new map, because one that is emptied keeps its memory.
	q.finished.storedDuring = nil
	for id, during := range old {
		if during == q.finished.opened {
			q.finished.add(id)
		}
	}
}

func (q *queue) remembersTooMuch() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.finished.storedDuring) >= maxFinishedIDs
}

// markOverdue reports whether the handler is still running, and if so keeps
// its keys held beyond its ack.
func (q *queue) markOverdue(t *task) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.overdue = t.run != nil
	return t.overdue
}

// markReturned reports whether the task still needs an ack.
func (q *queue) markReturned(t *task) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	overdue := t.overdue
	t.run, t.overdue = nil, false
	if overdue && q.open[t.CorrelationID] != t {
		q.table.Release(&t.ticket, q.makeReady)
	}
	return !overdue
}

// abandon gives a task up with no ack. Its keys stay held until the session
// ends, since it will run again.
func (q *queue) abandon(t *task) {
	q.log.Warn("left a command to the next session", "correlationId", t.CorrelationID, "type", t.handler.commandType)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(t)
	q.abandoned = append(q.abandoned, t)
}

// ackStored lets the commands behind these tasks start.
func (q *queue) ackStored(tasks []*task) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range tasks {
		q.remove(t)
		q.finished.add(t.CorrelationID)
		if !t.overdue {
			q.table.Release(&t.ticket, q.makeReady)
		}
	}
}
