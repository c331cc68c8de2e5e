package sse

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
)

const (
	byteOrderMark = "\xef\xbb\xbf"
	// oversizeHeadBytes is enough to hold a command's correlation id.
	oversizeHeadBytes = 256
	// fieldNameBytes is the room that a line has beyond the limit, for a byte
	// order mark and its field's name.
	fieldNameBytes = len(byteOrderMark + "event: ")
)

// FrameTooLargeError reports a frame that was skipped. The reader stays usable.
type FrameTooLargeError struct {
	Event string
	// Head is the start of the frame's data, to tell what was lost.
	Head  []byte
	Limit int
}

// Error names the frame and the limit.
func (e *FrameTooLargeError) Error() string {
	return fmt.Sprintf("sse: a %.64q frame is over the limit of %d bytes", e.Event, e.Limit)
}

// Reader decodes a stream in bounded memory. The id and retry fields are
// ignored, as the tunnel resumes and backs off by its own rules.
type Reader struct {
	source *bufio.Reader
	limit  int
	line   []byte
	// started is set after the first line, which alone may have a byte order mark.
	started bool
	// afterCR is set when a line ended in CR, so that an LF next is no new line.
	afterCR bool
}

// NewReader returns a reader that skips frames with over maxFrameBytes of data.
func NewReader(source io.Reader, maxFrameBytes int) *Reader {
	return &Reader{source: bufio.NewReader(source), limit: maxFrameBytes}
}

// Next returns the next frame, whose data is the caller's to keep. At the end
// of the stream it drops an unfinished frame and returns the source's error.
func (r *Reader) Next() (Frame, error) {
	var frame pendingFrame
	for {
		line, err := r.readLine()
		if err != nil {
			return Frame{}, err
		}
		switch {
		case len(line) > 0:
			frame.addField(line, r.limit)
		case frame.hasData:
			return frame.finish(r.limit)
		default:
			frame = pendingFrame{}
		}
	}
}

// readLine returns the next line without its end, valid until the next call. Of a line
// over the limit it keeps only enough to show that it is.
func (r *Reader) readLine() ([]byte, error) {
	if cap(r.line) > 64<<10 {
		r.line = nil
	}
	r.line = r.line[:0]
	for {
		if _, err := r.source.Peek(1); err != nil {
			return nil, err
		}
		chunk, _ := r.source.Peek(r.source.Buffered())
		if r.afterCR {
			r.afterCR = false
			if chunk[0] == '\n' {
				_, _ = r.source.Discard(1)
				continue
			}
		}
		end := lineEnd(chunk)
		if end < 0 {
			r.keep(chunk)
			_, _ = r.source.Discard(len(chunk))
			continue
		}
		r.keep(chunk[:end])
		r.afterCR = chunk[end] == '\r'
		_, _ = r.source.Discard(end + 1)
		if !r.started {
			r.started = true
			return bytes.TrimPrefix(r.line, []byte(byteOrderMark)), nil
		}
		return r.line, nil
	}
}

// keep appends to the current line, up to one byte beyond the limit.
func (r *Reader) keep(part []byte) {
	if over := len(r.line) + len(part) - fieldNameBytes - 1; over > r.limit {
		part = part[:len(part)-(over-r.limit)]
	}
	r.line = append(r.line, part...)
}

// pendingFrame collects the fields of a frame until the blank line that ends it.
type pendingFrame struct {
	Frame
	hasData  bool
	oversize bool
}

func (f *pendingFrame) addField(line []byte, limit int) {
	name, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(name) {
	case "event":
		f.Event = string(value)
		f.oversize = f.oversize || len(value) > limit
	case "data":
		if len(f.Data) > limit {
			return
		}
		if f.hasData {
			f.Data = append(f.Data, '\n')
		}
		f.Data = append(f.Data, value...)
		f.hasData = true
		f.oversize = f.oversize || len(f.Data) > limit
	}
}

func (f *pendingFrame) finish(limit int) (Frame, error) {
	if f.Event == "" {
		f.Event = "message"
	}
	if f.oversize {
		head := bytes.Clone(f.Data[:min(len(f.Data), oversizeHeadBytes)])
		return Frame{}, &FrameTooLargeError{Event: f.Event, Head: head, Limit: limit}
	}
	return f.Frame, nil
}
