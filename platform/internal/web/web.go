// Package web holds what both APIs share: reading bodies within limits, and
// turning results and errors into replies.
package web

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

// NewEcho returns a router whose every error is a problem document.
func NewEcho(log *slog.Logger, refusals *prometheus.CounterVec) *echo.Echo {
	failures := &errorHandler{log: log, refusals: refusals, outageLog: rate.Sometimes{Interval: 5 * time.Second}}
	e := echo.New()
	e.HTTPErrorHandler = failures.handle
	e.Use(limitAndRecover)
	return e
}

// limitAndRecover bounds the time that a body may take, even one that no handler reads,
// and turns a panic into an error.
func limitAndRecover(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		if c.Request().ContentLength != 0 {
			setReadDeadline(c, time.Now().Add(stallTimeout))
		}
		return next(c)
	}
}

// BearerToken returns the request's token, or nothing.
func BearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get(echo.HeaderAuthorization), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

const (
	// workTimeout turns a database that has stopped answering into a 503.
	workTimeout = 20 * time.Second
	// replyTimeout frees a reply's memory from a client that does not read it.
	replyTimeout = 2 * time.Minute
)

// WorkContext returns the context for a request's work, which may also be held for wait.
func WorkContext(c echo.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.Request().Context(), workTimeout+wait)
}

// Reply answers 200 with what work returns.
func Reply[T any](c echo.Context, work func(context.Context) (T, error)) error {
	return ReplyAs(c, 0, work, func(T) int { return http.StatusOK })
}

// ReplyAs is Reply for work that may be held for wait, and whose status depends on its result.
func ReplyAs[T any](c echo.Context, wait time.Duration, work func(context.Context) (T, error), status func(T) int) error {
	ctx, cancel := WorkContext(c, wait)
	defer cancel()
	result, err := work(ctx)
	if err != nil {
		return err
	}
	return write(c.Response(), status(result), echo.MIMEApplicationJSON, result)
}

// ReplyEmpty answers 204 once work is done.
func ReplyEmpty(c echo.Context, work func(context.Context) error) error {
	ctx, cancel := WorkContext(c, 0)
	defer cancel()
	if err := work(ctx); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

// write answers with value as JSON.
func write[T any](w http.ResponseWriter, status int, contentType string, value T) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	header := w.Header()
	header.Set(echo.HeaderContentType, contentType)
	header.Set(echo.HeaderCacheControl, "no-store")
	header.Set(echo.HeaderXContentTypeOptions, "nosniff")
	header.Set(echo.HeaderContentLength, strconv.Itoa(body.Len()))
	// net/http clears the deadline before the connection's next request.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(replyTimeout))
	w.WriteHeader(status)
	_, err := w.Write(body.Bytes())
	return err
}
