// Package clip bounds the length of text that others wrote.
package clip

import "strings"

// MaxMessageBytes bounds the message of an ack or an event.
const MaxMessageBytes = 16 << 10

// Text returns text as it is if it fits in maxBytes. Otherwise it cuts it
// between two characters and marks the cut.
func Text(text string, maxBytes int) string {
	const mark = "…"
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes-len(mark)], "") + mark
}
