package faultproxy

import (
	"net/http"
	"net/url"
	"time"
)

// Faults is how a proxy misbehaves. The zero value forwards faithfully. A
// request keeps the faults that stood when it arrived.
type Faults struct {
	// Buffer forwards only complete responses.
	Buffer bool
	// Compress gzips responses for clients that accept it, and flushes the
	// compressor only at the end.
	Compress bool
	// CutAfter closes the connection of a response that takes longer.
	CutAfter time.Duration
	// IdleLimit closes the connection of a response that is silent for longer.
	IdleLimit time.Duration
	// BodyLimit answers 413 to a larger request.
	BodyLimit int
	// StripPrefix is removed from each path. Other paths get 404.
	StripPrefix string
	// Decide picks a fault for one request. It is called concurrently.
	Decide func(*http.Request) Action
}

// Action is what happens to one request.
type Action struct {
	// Delay holds the request back. It is forwarded even if its client has
	// given up meanwhile.
	Delay time.Duration
	// DelayReply holds the reply back.
	DelayReply time.Duration
	// Status is the proxy's own answer, as an HTML page.
	Status int
	// DropRequest closes the connection, and the backend hears nothing.
	DropRequest bool
	// DropReply closes the connection once the backend has answered.
	DropReply bool
	// Repeat sends the request twice, and forwards the second reply.
	Repeat bool
	// CutAfterBytes closes the connection after that much of the reply's body.
	CutAfterBytes int64
}

// Request records one request as it arrived.
type Request struct {
	Time   time.Time
	Method string
	Path   string
	Query  url.Values
	// Size is that of the body.
	Size   int
	Action Action
	// Status is 0 until the client is sent one.
	Status int
}
