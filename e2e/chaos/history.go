// Package chaos checks the delivery guarantees. `make chaos` records a
// [History] of the built programs under faults, and [Check] judges it.
package chaos

import (
	"time"

	"github.com/appbahn/tunnel/protocol/admin"
)

// History is what happened to one cluster, as seen from outside the tunnel.
// An object is identified by its name, and a version of it by the
// [Command.ID] that it carries.
type History struct {
	Commands []Command
	// Stored holds the applies and deletes in the platform's queue, by correlation id.
	Stored map[string]Stored
	// Changes come from a watch on the API server, in each object's own order.
	Changes []Change
	// Freezes are those of this cluster's operators.
	Freezes []Freeze
	// Live is the cluster at the end, and Mirror the platform's copy of it.
	Live, Mirror map[string]Object
}

// Command is a request, with the answer that its client got in the end. After
// a 503 or a broken connection the client asks again, with the same
// idempotency key, so every command is either accepted or refused.
type Command struct {
	ID      string
	Delete  bool
	Objects []string
	// SentAt is before the first attempt, and AnsweredAt after the last.
	SentAt, AnsweredAt time.Time
	// CorrelationID is empty for a refused command.
	CorrelationID string
	Sequence      int64
}

func (c Command) accepted() bool { return c.CorrelationID != "" }

// Stored is the platform's record of a command.
type Stored struct {
	Sequence   int64
	State      admin.CommandState
	Message    string
	FinishedAt time.Time
}

// Change is one event of the watch.
type Change struct {
	Object  string
	Version string
	Deleted bool
	SeenAt  time.Time
}

// Freeze is a time for which an operator was suspended.
type Freeze struct{ From, Until time.Time }

// Object is the state of one object.
type Object struct {
	Version         string
	ResourceVersion string
}
