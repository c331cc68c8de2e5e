package protocol

import "time"

// Defaults of the limits that both ends must know. Each is a setting at the
// end that enforces it.
const (
	// DefaultKeepalive is the keepalive interval: how long a stream may be silent before
	// the platform sends a keepalive frame. Every liveness timeout is a multiple of it.
	DefaultKeepalive = 15 * time.Second
	// DefaultMaxRegisterBytes bounds the only body that needs no token.
	DefaultMaxRegisterBytes = 16 << 10
	// DefaultMaxBodyBytes bounds any other body, after decompression.
	DefaultMaxBodyBytes = 4 << 20
	// DefaultMaxJSONDepth bounds the nesting of a body.
	DefaultMaxJSONDepth = 200
	// DefaultMaxCommandObjects bounds the objects of one apply, diff or delete.
	DefaultMaxCommandObjects = 1000
	// DefaultMaxFrameBytes bounds one frame of the stream, at the operator.
	DefaultMaxFrameBytes = 8 << 20
	// DefaultMaxUploadBytes keeps an operator's POST under nginx's 1 MiB default.
	DefaultMaxUploadBytes = 512 << 10
)

// MaxPollWait is the longest that a response in poll mode stays open.
const MaxPollWait = 10 * time.Second

// MaxBatchEntries bounds the acks or events of one request, and the items of
// one event. It is about as many valid ones as fit in a body of the default limit.
const MaxBatchEntries = 100_000
