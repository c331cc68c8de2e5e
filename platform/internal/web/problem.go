package web

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/appbahn/tunnel/platform/internal/dbtime"
	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// statuses is the one place where a cause becomes an HTTP status.
var statuses = map[protocol.Code]int{
	protocol.CodeInvalid:          http.StatusBadRequest,
	protocol.CodeUnauthenticated:  http.StatusUnauthorized,
	protocol.CodePending:          http.StatusForbidden,
	protocol.CodeRevoked:          http.StatusForbidden,
	protocol.CodeClusterMismatch:  http.StatusForbidden,
	protocol.CodeForbidden:        http.StatusForbidden,
	protocol.CodeNotFound:         http.StatusNotFound,
	protocol.CodeCommandNotFound:  http.StatusNotFound,
	protocol.CodeNoSuchRoute:      http.StatusNotFound,
	protocol.CodeMethodNotAllowed: http.StatusMethodNotAllowed,
	protocol.CodeRequestTimeout:   http.StatusRequestTimeout,
	protocol.CodeConflict:         http.StatusConflict,
	protocol.CodeKeyNotOffered:    http.StatusConflict,
	protocol.CodeIdempotency:      http.StatusConflict,
	protocol.CodeCopiedKey:        http.StatusConflict,
	protocol.CodeStaleInstance:    http.StatusConflict,
	protocol.CodeTooLarge:         http.StatusRequestEntityTooLarge,
	protocol.CodeEncoding:         http.StatusUnsupportedMediaType,
	protocol.CodeVersion:          http.StatusUpgradeRequired,
	protocol.CodeQueueFull:        http.StatusTooManyRequests,
	protocol.CodeRateLimited:      http.StatusTooManyRequests,
	protocol.CodeTooManyPending:   http.StatusTooManyRequests,
	protocol.CodeInternal:         http.StatusInternalServerError,
	protocol.CodeUnavailable:      http.StatusServiceUnavailable,
}

// errInternal stands for a failure whose text the caller must not see.
var errInternal = &protocol.Problem{
	Status: statuses[protocol.CodeInternal], Code: protocol.CodeInternal, Detail: "the platform failed; its log has the cause",
}

// AsProblem turns a refusal into the [*protocol.Problem] that the public Go
// API promises. It returns any other error, and nil, as it is.
func AsProblem(err error) error {
	refused, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		return err
	}
	status := cmp.Or(statuses[refused.Code], errInternal.Status)
	return &protocol.Problem{Status: status, Code: refused.Code, Detail: refused.Detail, RetryAfter: refused.RetryAfter}
}

// problemOf returns what a caller may see of err: a refusal, or a problem that
// one of the embedding program's hooks returned. Anything else is errInternal.
func problemOf(err error) *protocol.Problem {
	if problem, ok := errors.AsType[*protocol.Problem](AsProblem(err)); ok {
		return problem
	}
	return errInternal
}

// WriteError answers with a problem document and the headers that go with it.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	problem := *problemOf(err)
	if names, ok := r.Context().Value(settingNamesKey{}).(*strings.Replacer); ok {
		problem.Detail = names.Replace(problem.Detail)
	}
	if problem.Status == http.StatusUnauthorized {
		problem.ServerTime = dbtime.Now()
		w.Header().Set(echo.HeaderWWWAuthenticate, "Bearer")
	}
	if problem.RetryAfter > 0 {
		w.Header().Set(echo.HeaderRetryAfter, strconv.Itoa(int(problem.RetryAfter.Seconds())))
	}
	_ = write(w, problem.Status, protocol.ProblemContentType, problem) // The client has gone.
}

type settingNamesKey struct{}

// WithSettingNames returns the base context for a server whose users know the
// platform's Config fields by other names. Its error replies pass through names.
func WithSettingNames(ctx context.Context, names *strings.Replacer) context.Context {
	return context.WithValue(ctx, settingNamesKey{}, names)
}

// errorHandler answers, counts and logs every request that failed.
type errorHandler struct {
	log       *slog.Logger
	refusals  *prometheus.CounterVec
	outageLog rate.Sometimes
}

func (h *errorHandler) handle(err error, c echo.Context) {
	if c.Response().Committed {
		return
	}
	problem := problemOf(err)
	if problem == errInternal {
		problem = problemOf(h.explain(err, c))
	}
	h.refusals.WithLabelValues(string(problem.Code)).Inc()
	h.log.Debug("Request refused", "route", c.Path(), "status", problem.Status, "code", problem.Code, "detail", problem.Detail)
	WriteError(c.Response(), c.Request(), problem)
}

// explain turns the errors of the router and the database into refusals, and logs any other.
func (h *errorHandler) explain(err error, c echo.Context) error {
	request := c.Request()
	switch {
	case errors.Is(err, echo.ErrNotFound):
		return refusal.New(protocol.CodeNoSuchRoute, "the platform has no route %.200q", request.URL.Path)
	case errors.Is(err, echo.ErrMethodNotAllowed):
		return refusal.New(protocol.CodeMethodNotAllowed, "%.200q does not take %.20s", request.URL.Path, request.Method)
	case store.IsUnavailable(err):
		if request.Context().Err() == nil {
			h.outageLog.Do(func() { h.log.Error("The database is unavailable", "route", c.Path(), "error", err) })
		}
		return refusal.Retry(protocol.CodeUnavailable, time.Second, "the platform's database is unavailable; try again")
	}
	h.log.Error("Request failed", "route", c.Path(), "error", err)
	return err
}
