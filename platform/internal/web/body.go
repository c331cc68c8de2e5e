package web

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/appbahn/tunnel/platform/internal/jsoncheck"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/protocol"
)

const (
	// A body gets stallTimeout, and more for each byte that arrives, down to
	// the rate of a very poor link.
	stallTimeout      = 15 * time.Second
	minBytesPerSecond = 4 << 10
)

// Body is the limits on a request's body.
type Body struct {
	MaxBytes int64
	// Setting names MaxBytes in a refusal.
	Setting  string
	MaxDepth int
	// Batch also bounds the entries of the lists that the body holds directly.
	Batch bool
}

// Decode reads the body into a T, ignoring unknown fields.
func Decode[T any](c echo.Context, limits Body) (T, error) {
	return DecodeWith(c, limits, func(text []byte) (value T, err error) {
		err = json.Unmarshal(text, &value)
		return value, err
	})
}

// DecodeWith is Decode with a parser of the caller's, which gets only text within the limits.
func DecodeWith[T any](c echo.Context, limits Body, parse func([]byte) (T, error)) (value T, err error) {
	text, err := limits.readJSON(c)
	if err == nil && limits.Batch {
		err = jsoncheck.Lists(text)
	}
	if err != nil {
		return value, err
	}
	if value, err = parse(text); err != nil {
		return value, refusal.Invalid("%v", jsoncheck.Explain(err))
	}
	return value, nil
}

// DecodeStrict is Decode where a misspelt field would silently mean something else.
func DecodeStrict[T any](c echo.Context, limits Body) (T, error) {
	return DecodeWith(c, limits, func(text []byte) (value T, err error) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&value); err != nil {
			return value, err
		}
		if text[0] != '{' || decoder.InputOffset() != int64(len(text)) {
			return value, errors.New("the body must be one JSON object")
		}
		return value, nil
	})
}

// readJSON returns the body without a byte order mark, once it is known to be UTF-8 and
// within the limits.
func (b Body) readJSON(c echo.Context) ([]byte, error) {
	var buffer bytes.Buffer
	// Content-Length is only a claim, so memory follows what really arrives.
	buffer.Grow(int(min(max(c.Request().ContentLength, 0), b.MaxBytes, 64<<10)) + bytes.MinRead)
	if _, err := b.Copy(c, &buffer); err != nil {
		return nil, err
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(buffer.Bytes(), []byte("\xef\xbb\xbf")))
	if len(text) == 0 {
		return nil, refusal.Invalid("the body is empty; it must be a JSON object")
	}
	return text, jsoncheck.Text(text, b.MaxDepth)
}

// Copy writes the decompressed body to into, and returns its size.
func (b Body) Copy(c echo.Context, into io.Writer) (int64, error) {
	request := c.Request()
	if request.ContentLength > b.MaxBytes {
		return 0, b.tooLarge()
	}
	var source io.Reader = &deadlineReader{context: c, source: http.MaxBytesReader(c.Response().Writer, request.Body, b.MaxBytes), began: time.Now()}
	switch encoding := strings.ToLower(request.Header.Get(echo.HeaderContentEncoding)); encoding {
	case "", "identity":
	case "gzip":
		var err error
		if source, err = gzip.NewReader(source); err != nil {
			return 0, b.explain(err)
		}
	default:
		return 0, refusal.New(protocol.CodeEncoding, "Content-Encoding must be gzip or absent, not %.40q", encoding)
	}
	size, err := io.Copy(into, io.LimitReader(source, b.MaxBytes+1))
	if err != nil {
		return size, b.explain(err)
	}
	if size > b.MaxBytes {
		return size, b.tooLarge()
	}
	// Left in place, the deadline would cancel a request that is being held.
	setReadDeadline(c, time.Time{})
	return size, nil
}

// explain returns the refusal for a body that could not be read.
func (b Body) explain(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return b.tooLarge()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return refusal.New(protocol.CodeRequestTimeout, "the body arrived too slowly")
	}
	return refusal.Invalid("the body cannot be read: %v", err)
}

func (b Body) tooLarge() error {
	return refusal.New(protocol.CodeTooLarge, "the body is over the limit of %d bytes (%s)", b.MaxBytes, b.Setting)
}

// deadlineReader moves the read deadline on as the body arrives.
type deadlineReader struct {
	context  echo.Context
	source   io.Reader
	began    time.Time
	received int64
}

func (r *deadlineReader) Read(into []byte) (int, error) {
	n, err := r.source.Read(into)
	r.received += int64(n)
	if err == nil {
		earned := stallTimeout + time.Duration(r.received/minBytesPerSecond)*time.Second - time.Since(r.began)
		setReadDeadline(r.context, time.Now().Add(min(earned, 4*stallTimeout)))
	}
	return n, err
}

// setReadDeadline sets the connection's, and does nothing behind a writer that hides the
// connection.
func setReadDeadline(c echo.Context, deadline time.Time) {
	_ = http.NewResponseController(c.Response().Writer).SetReadDeadline(deadline)
}
