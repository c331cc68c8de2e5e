// Package web holds what both APIs share: reading bodies within limits, and
// turning results and errors into replies.
package web

import (
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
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
