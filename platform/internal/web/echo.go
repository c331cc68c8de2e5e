// Package web holds what both APIs share: reading bodies within limits, and
// turning results and errors into replies.
package web

import (
	"errors"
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

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// NewEcho returns a router whose every error is a problem document.
func NewEcho(log *slog.Logger, refusals *prometheus.CounterVec) *echo.Echo {
	failures := &failures{log: log, refusals: refusals, outageLog: rate.Sometimes{Interval: 5 * time.Second}}
	e := echo.New()
	e.HTTPErrorHandler = failures.reply
	e.Use(guard)
	return e
}

// guard bounds the time that a body may take, even one that no handler reads,
// and turns a panic into an error.
func guard(next echo.HandlerFunc) echo.HandlerFunc {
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

type failures struct {
	log       *slog.Logger
	refusals  *prometheus.CounterVec
	outageLog rate.Sometimes
}

func (f *failures) reply(err error, c echo.Context) {
	if c.Response().Committed {
		return
	}
	problem := f.problemOf(err, c)
	f.refusals.WithLabelValues(string(problem.Code)).Inc()
	f.log.Debug("Request refused", "route", c.Path(), "status", problem.Status, "code", problem.Code, "detail", problem.Detail)
	WriteProblem(c.Response(), problem)
}

// WriteProblem answers with a problem document and the headers that go with it.
func WriteProblem(w http.ResponseWriter, problem protocol.Problem) {
	if problem.Status == http.StatusUnauthorized {
		problem.ServerTime = store.Now()
		w.Header().Set(echo.HeaderWWWAuthenticate, "Bearer")
	}
	if problem.RetryAfter > 0 {
		w.Header().Set(echo.HeaderRetryAfter, strconv.Itoa(int(problem.RetryAfter.Seconds())))
	}
	_ = write(w, problem.Status, protocol.ProblemContentType, problem) // The client has gone.
}

func (f *failures) problemOf(err error, c echo.Context) protocol.Problem {
	request := c.Request()
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return *problem
	}
	switch {
	case errors.Is(err, echo.ErrNotFound):
		return *protocol.NewProblem(http.StatusNotFound, protocol.CodeNoSuchRoute, "the platform has no route %.200q", request.URL.Path)
	case errors.Is(err, echo.ErrMethodNotAllowed):
		return *protocol.NewProblem(http.StatusMethodNotAllowed, protocol.CodeMethodNotAllowed, "%.200q does not take %.20s", request.URL.Path, request.Method)
	case errors.Is(err, store.ErrPageToken):
		return *protocol.Invalid("%v", err)
	case store.IsUnavailable(err):
		if request.Context().Err() == nil {
			f.outageLog.Do(func() { f.log.Error("The database is unavailable", "route", c.Path(), "error", err) })
		}
		return protocol.Problem{
			Status: http.StatusServiceUnavailable, Code: protocol.CodeUnavailable,
			Detail: "the platform's database is unavailable; try again", RetryAfter: time.Second,
		}
	}
	f.log.Error("Request failed", "route", c.Path(), "error", err)
	return *protocol.NewProblem(http.StatusInternalServerError, protocol.CodeInternal, "the platform failed; its log has the cause")
}
