package platform_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// hold starts an admin call that waits far longer than the test would, and
// returns a function that gives its reply.
func (p *replica) hold(method, path string, body any) func() reply {
	replies := make(chan reply, 1)
	go func() { replies <- p.callAdmin(method, path+"?wait=5m", body) }()
	return func() reply {
		select {
		case r := <-replies:
			return r
		case <-time.After(waitTimeout):
			require.FailNow(p.t, "the wait did not end", "%s %s", method, path)
			return reply{}
		}
	}
}

func TestWaitEndsWithAnAckOnAnyReplica(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o, s := a.connected("prod")
		posted := b.hold(http.MethodPost, "/clusters/prod/commands", pingRequest())
		id := expect[protocol.Command](s, "ping").CorrelationID
		fetched := b.hold(http.MethodGet, "/commands/"+id, nil)
		a.awaitState(id, admin.StateDelivered)
		o.answer(id, protocol.Response{Status: protocol.AckTimeout}).is(http.StatusNoContent)
		for _, r := range []reply{posted(), fetched(), a.hold(http.MethodGet, "/commands/"+id, nil)()} {
			command := okAs[admin.Command](r)
			require.Equal(t, admin.StateFailed, command.State)
			require.Equal(t, protocol.AckTimeout, command.Response.Status)
		}
	})
}

func TestWaitEndsWhenTheCommandIsCancelledOrItsClusterDeleted(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		_, s := a.connected("prod")
		held := b.hold(http.MethodPost, "/clusters/prod/commands", pingRequest())
		must(a.admin.CancelCommand(a.ctx, expect[protocol.Command](s, "ping").CorrelationID))(t)
		require.Equal(t, admin.StateCancelled, okAs[admin.Command](held()).State)

		held = b.hold(http.MethodPost, "/clusters/prod/commands", pingRequest())
		id := expect[protocol.Command](s, "ping").CorrelationID
		fetched := b.hold(http.MethodGet, "/commands/"+id, nil)
		require.NoError(t, a.admin.DeleteCluster(a.ctx, "prod"))
		require.Equal(t, id, held().accepted().CorrelationID, "a command that was stored must not look refused")
		fetched().refused(http.StatusNotFound, protocol.CodeCommandNotFound)
	})
}

func TestAWaitThatRunsOutGivesTheUnfinishedCommand(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.approved("prod")
		began := time.Now()
		command := p.callAdmin(http.MethodPost, "/clusters/prod/commands?wait=200ms", pingRequest()).accepted()
		require.Equal(t, admin.StateQueued, must(p.admin.GetCommand(p.ctx, command.CorrelationID, 200*time.Millisecond))(t).State)
		require.GreaterOrEqual(t, time.Since(began), 400*time.Millisecond)

		for _, wait := range []string{"soon", "-1s"} {
			p.callAdmin(http.MethodPost, "/clusters/prod/commands?wait="+wait, pingRequest()).invalid("wait")
		}
		require.Len(t, p.commands("prod", admin.CommandFilter{}), 1)
	})
}

func TestAShutdownAnswersThoseWhoWait(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		_, s := p.connected("prod")
		held := p.hold(http.MethodPost, "/clusters/prod/commands", pingRequest())
		id := expect[protocol.Command](s, "ping").CorrelationID
		p.stop()
		require.Equal(t, id, held().accepted().CorrelationID)
	})
}
