// Package sse reads and writes Server-Sent Events, by the WHATWG rules.
package sse

import (
	"bytes"
	"errors"
	"strings"
)

// ContentType is the media type of a stream.
const ContentType = "text/event-stream"

// Frame is one event of a stream.
type Frame struct {
	// Event is "message" in a frame that was read without a name.
	Event string
	Data  []byte
}

// ErrEventName refuses a name that would end its line early.
var ErrEventName = errors.New("sse: an event name cannot hold a line break")

// Append encodes a frame at the end of dst. Line breaks in the data become
// further data lines, which a reader joins with LF, so no data can end the
// frame or forge another.
func Append(dst []byte, frame Frame) ([]byte, error) {
	if strings.ContainsAny(frame.Event, "\r\n") {
		return dst, ErrEventName
	}
	if frame.Event != "" {
		dst = append(dst, "event: "...)
		dst = append(dst, frame.Event...)
		dst = append(dst, '\n')
	}
	for data := frame.Data; ; {
		dst = append(dst, "data: "...)
		end := lineEnd(data)
		if end < 0 {
			return append(append(dst, data...), '\n', '\n'), nil
		}
		dst = append(append(dst, data[:end]...), '\n')
		if bytes.HasPrefix(data[end:], []byte("\r\n")) {
			end++
		}
		data = data[end+1:]
	}
}

// lineEnd returns the index of the first CR or LF, or -1. It searches in
// windows so that text with only one of the two stays linear.
func lineEnd(text []byte) int {
	const window = 2048
	for start := 0; start < len(text); start += window {
		part := text[start:min(start+window, len(text))]
		lf := bytes.IndexByte(part, '\n')
		if lf >= 0 {
			part = part[:lf]
		}
		if cr := bytes.IndexByte(part, '\r'); cr >= 0 {
			return start + cr
		}
		if lf >= 0 {
			return start + lf
		}
	}
	return -1
}
