package tunnel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/appbahn/tunnel/operator/tunnel/internal/backoff"
	"github.com/appbahn/tunnel/operator/tunnel/internal/link"
	"github.com/appbahn/tunnel/protocol"
)

// connector owns the loop that keeps a session open. A [session] makes one
// attempt, [pacing] says how long to wait, and [fallback] whether to poll.
type connector struct {
	*Client
	pacing   pacing
	fallback fallback

	registered bool
	// opened is whether the platform may have a session of this instance.
	opened       bool
	lastReport   string
	lastReportAt time.Time
}

func (c *connector) run(ctx context.Context) {
	for {
		ended := c.attempt(ctx)
		if ctx.Err() != nil {
			return
		}
		if !backoff.Sleep(ctx, c.react(ctx, ended), nil) {
			return
		}
	}
}

func (c *connector) attempt(ctx context.Context) ending {
	if err := c.api.link.ReloadCA(); err != nil {
		c.log.Warn("keeping the CAs that were read before", "error", err)
	}
	if !c.registered {
		if err := c.register(ctx); err != nil {
			return ending{err: err}
		}
		c.registered = true
	}
	c.opened = true
	s := session{Client: c.Client, fallback: c.fallback}
	return s.run(ctx)
}

// react shows why an attempt ended, and returns the wait before the next.
func (c *connector) react(ctx context.Context, ended ending) time.Duration {
	keepalive := c.api.keepalive()
	if ended.greeted {
		c.lastReport = ""
	}
	if status := link.StatusOf(ended.err); status == http.StatusUnauthorized || status == http.StatusForbidden {
		c.registered = false
	}
	if ended.silent() {
		c.api.link.Reset()
	}
	if c.fallback.switches(ended, keepalive) {
		if c.fallback.cause != "" {
			c.status.set(StatePolling, c.fallback.cause)
			c.log.Warn("falling back to polling", "cause", c.fallback.cause)
		}
		return 0
	}
	c.events.disconnected()
	wait := c.pacing.after(ended, keepalive)
	c.report(ctx, ended, wait)
	return wait
}

func (c *connector) report(ctx context.Context, ended ending, wait time.Duration) {
	err := ended.err
	if protocol.HasCode(err, protocol.CodeVersion) {
		err = fmt.Errorf("%w; this operator speaks protocol versions %s", err, protocol.Supported())
	}
	if refused, ok := errors.AsType[*notApprovedError](err); ok {
		c.reportNotApproved(ctx, refused)
		return
	}
	c.status.set(StateConnecting, err.Error())
	details := []any{"error", err, "retryIn", wait.Round(time.Millisecond)}
	switch {
	case ended.superseded():
		c.log.Warn("another operator with this key took the session", details...)
	case ended.greeted:
		c.log.Info("the session ended", details...)
	case protocol.HasCode(err, protocol.CodeCopiedKey):
		c.log.Log(ctx, c.levelFor(err, slog.LevelError), "another cluster uses this key", details...)
	default:
		c.metrics.connectionFailed()
		c.log.Log(ctx, c.levelFor(err, slog.LevelWarn), "cannot reach the platform", details...)
	}
}

func (c *connector) reportNotApproved(ctx context.Context, refused *notApprovedError) {
	// Whatever the platform knew of this cluster, it may have lost it.
	c.events.resendAll()
	details := []any{"fingerprint", c.keys.fingerprint(), "approve", c.approveCommand(c.keys.current.Load())}
	if refused.Detail != "" {
		details = append(details, "detail", refused.Detail)
	}
	if refused.Status == protocol.StatusRevoked {
		c.status.set(StateRevoked, refused.Error())
		c.log.Log(ctx, c.levelFor(refused, slog.LevelError), "the cluster is revoked", details...)
		return
	}
	c.status.set(StatePending, refused.Error())
	c.log.Log(ctx, c.levelFor(refused, slog.LevelInfo), "waiting for approval", details...)
}

// levelFor shows a cause that persists only once a minute.
func (c *connector) levelFor(cause error, level slog.Level) slog.Level {
	if cause.Error() == c.lastReport && time.Since(c.lastReportAt) < time.Minute {
		return slog.LevelDebug
	}
	c.lastReport, c.lastReportAt = cause.Error(), time.Now()
	return level
}
