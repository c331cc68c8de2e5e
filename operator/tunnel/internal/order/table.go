// Package order decides which commands may run side by side. It is a table of
// read-write locks that are granted strictly in the order they were asked for,
// so it cannot deadlock and starves nobody.
package order

// Claim asks for one key.
type Claim struct {
	Key       string
	Exclusive bool
}

// Claims merges two lists into one claim a key. Exclusive wins.
func Claims(exclusive, shared []string) []Claim {
	claims := make([]Claim, 0, len(exclusive)+len(shared)+1)
	seen := make(map[string]bool, cap(claims))
	add := func(keys []string, exclusive bool) {
		for _, key := range keys {
			if !seen[key] {
				seen[key] = true
				claims = append(claims, Claim{Key: key, Exclusive: exclusive})
			}
		}
	}
	add(exclusive, true)
	add(shared, false)
	return claims
}

// Ticket is one owner's place in the table.
type Ticket[T any] struct {
	Owner T
	// Claims names no key twice.
	Claims  []Claim
	held    []string
	missing int
}

// Table is ready to use when zero. It is not safe for concurrent use.
type Table[T any] struct {
	locks map[string]*lock[T]
}

type lock[T any] struct {
	holders   int
	exclusive bool
	waiters   []waiter[T]
}

type waiter[T any] struct {
	ticket    *Ticket[T]
	exclusive bool
}

// Acquire queues the ticket for each of its keys, and reports whether it holds
// them all. If not, a later [Table.Release] hands it over.
func (t *Table[T]) Acquire(ticket *Ticket[T]) bool {
	for _, claim := range ticket.Claims {
		l := t.lockFor(claim.Key)
		if len(l.waiters) == 0 && l.admits(claim.Exclusive) {
			l.grant(claim.Key, waiter[T]{ticket, claim.Exclusive})
			continue
		}
		l.waiters = append(l.waiters, waiter[T]{ticket, claim.Exclusive})
		ticket.missing++
	}
	return ticket.missing == 0
}

// Release gives up the ticket's keys, and calls ready for each owner that now
// holds all of its own.
func (t *Table[T]) Release(ticket *Ticket[T], ready func(T)) {
	for _, key := range ticket.held {
		l := t.locks[key]
		l.holders--
		for len(l.waiters) > 0 && l.admits(l.waiters[0].exclusive) {
			next := l.waiters[0]
			l.waiters[0], l.waiters = waiter[T]{}, l.waiters[1:]
			l.grant(key, next)
			if next.ticket.missing--; next.ticket.missing == 0 {
				ready(next.ticket.Owner)
			}
		}
		if l.holders == 0 {
			delete(t.locks, key)
		}
	}
	ticket.held = nil
}

// DropWaiters empties every queue. The caller then releases the tickets that
// were waiting, since they may hold some of their keys.
func (t *Table[T]) DropWaiters() {
	for _, l := range t.locks {
		l.waiters = nil
	}
}

func (t *Table[T]) lockFor(key string) *lock[T] {
	if t.locks == nil {
		t.locks = map[string]*lock[T]{}
	}
	l := t.locks[key]
	if l == nil {
		l = &lock[T]{}
		t.locks[key] = l
	}
	return l
}

func (l *lock[T]) admits(exclusive bool) bool {
	return l.holders == 0 || (!exclusive && !l.exclusive)
}

func (l *lock[T]) grant(key string, to waiter[T]) {
	l.holders++
	l.exclusive = to.exclusive
	to.ticket.held = append(to.ticket.held, key)
}
