package tunnel

import (
	"errors"

	"github.com/appbahn/tunnel/protocol"
)

// ErrAbandon lets a handler leave its command with no ack, as when the
// process has lost its leadership. The next session gets the command again, and
// until then the commands that conflict with it wait.
var ErrAbandon = errors.New("the command is left to the next session")

// Error tells the client what to do about a failure. It may be wrapped. Any
// other error from a handler is acked InternalError, with no retry.
type Error struct {
	// Status is the ack's. When it is empty, that is Timeout after the
	// handler's deadline and InternalError before it.
	Status protocol.AckStatus
	// Retry runs the handler again, with backoff, until its deadline.
	Retry bool
	// Err gives the ack's message, so it must hold no secret.
	Err error
}

// Error is the message of Err, with nothing added.
func (e *Error) Error() string {
	if e.Err == nil {
		return string(e.Status)
	}
	return e.Err.Error()
}

// Unwrap lets [errors.Is] see the cause.
func (e *Error) Unwrap() error { return e.Err }

// Fail marks err as final, with the status to ack. It returns nil for nil.
func Fail(status protocol.AckStatus, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Status: status, Err: err}
}

// Retry marks err as likely to pass. It returns nil for nil.
func Retry(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Retry: true, Err: err}
}

func shouldRetry(err error) bool {
	marked, ok := errors.AsType[*Error](err)
	return ok && marked.Retry
}
