package platform_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// asProblem requires the error itself to be a problem, as a type assertion would.
func asProblem(t *testing.T, err error, status int, code protocol.Code, details ...string) protocol.Problem {
	t.Helper()
	require.IsType(t, &protocol.Problem{}, err)
	return requireProblem(t, err, status, code, details...)
}

func TestTheGoAPIRefusesWithProblems(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.approved("prod")
		sender := platform.NewSender[any, struct{}](p.platform, "acme.example/work")
		key := platform.WithIdempotencyKey("once")
		id := must(sender.Enqueue(p.ctx, "prod", nil, key))(t)

		asProblem(t, errorOf(sender.Enqueue(p.ctx, "nobody", nil)), http.StatusNotFound, protocol.CodeNotFound, "nobody")
		asProblem(t, errorOf(sender.Enqueue(p.ctx, "prod", 1)), http.StatusBadRequest, protocol.CodeInvalid, "object")
		asProblem(t, errorOf(sender.Enqueue(p.ctx, "prod", func() {})), http.StatusBadRequest, protocol.CodeInvalid, "encode")
		asProblem(t, errorOf(sender.Enqueue(p.ctx, "prod", strings.Repeat("x", 2000))),
			http.StatusRequestEntityTooLarge, protocol.CodeTooLarge, "(Config.Limits.BodyBytes)")
		asProblem(t, errorOf(sender.Enqueue(p.ctx, "prod", map[string]int{"n": 1}, key)), http.StatusConflict, protocol.CodeIdempotency)
		asProblem(t, errorOf(sender.Await(p.ctx, "no id")), http.StatusNotFound, protocol.CodeCommandNotFound)
		full := asProblem(t, errorOf(sender.EnqueueMany(p.ctx, "prod", []any{nil})),
			http.StatusTooManyRequests, protocol.CodeQueueFull, "(Config.Limits.UnfinishedCommands)")
		require.Equal(t, 5*time.Second, full.RetryAfter)

		tx := must(p.database().BeginTx(p.ctx, nil))(t)
		asProblem(t, errorOf(sender.EnqueueTx(p.ctx, tx, "prod", nil)), http.StatusTooManyRequests, protocol.CodeQueueFull)
		require.NoError(t, tx.Rollback())

		require.NoError(t, p.platform.Ready(p.ctx))
		p.stop()
		leaving := asProblem(t, p.platform.Ready(p.ctx), http.StatusServiceUnavailable, protocol.CodeUnavailable)
		require.Equal(t, time.Second, leaving.RetryAfter)
		asProblem(t, errorOf(sender.Await(p.ctx, id)), http.StatusServiceUnavailable, protocol.CodeUnavailable)
	}, withLimits(platform.Limits{UnfinishedCommands: 1, BodyBytes: 1000}))
}

func TestAHooksProblemIsTheReply(t *testing.T) {
	t.Parallel()
	busy := &protocol.Problem{Status: http.StatusServiceUnavailable, Code: protocol.CodeUnavailable, Detail: "busy", RetryAfter: 7 * time.Second}
	wrapped := fmt.Errorf("in the hook: %w", busy)
	requireBusy := func(r reply) {
		t.Helper()
		require.Equal(t, *busy, r.refused(busy.Status, busy.Code))
	}

	hooked := start(t, onSQLite(t), func(c *platform.Config) {
		c.Approve = func(context.Context, platform.Registration) (bool, error) { return false, wrapped }
		c.AuthenticateAdmin = func(*http.Request) (admin.Principal, error) { return admin.Principal{}, wrapped }
	})
	requireBusy(hooked.register(registration("prod", 0)))
	requireBusy(hooked.callAdmin(http.MethodGet, "/info", nil))

	p := start(t, onSQLite(t))
	outcomes := map[string]error{"busy": wrapped, "retry": fmt.Errorf("not yet: %w", platform.ErrRetry), "bad": protocol.Invalid("no good")}
	require.NoError(t, platform.HandleEvent(p.platform, "acme.example/done", func(_ context.Context, _ string, name string) error {
		return outcomes[name]
	}))
	o, _ := p.connected("prod")
	post := func(name string) reply { return o.postEvents(1, `{"type":"acme.example/done","payload":"`+name+`"}`) }
	requireBusy(post("busy"))
	require.Equal(t, "not yet: try again later", post("retry").refused(http.StatusServiceUnavailable, protocol.CodeUnavailable).Detail)
	require.Equal(t, []protocol.Rejection{{Reason: outcomes["bad"].Error()}}, okAs[protocol.EventsResponse](post("bad")).Rejected)
}
