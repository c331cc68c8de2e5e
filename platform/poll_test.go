package platform_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (o *operator) poll(sessionID string, after int64) *stream {
	o.t.Helper()
	return o.connect(protocol.StreamQuery{Poll: true, PollCause: "a proxy buffers", SessionID: sessionID, After: after})
}

func TestPollsContinueOneSessionOnAnyReplica(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		ids := a.pings("prod", 2)
		first := o.poll("", 0)
		first.expectPings(ids...)
		first.expectEnd()
		cluster := o.cluster()
		require.True(t, cluster.Online)
		require.Equal(t, admin.ConnectionPolling, cluster.Connection)
		require.Equal(t, "a proxy buffers", cluster.PollCause)

		ids = append(ids, a.ping("prod"))
		second := o.via(b).poll(first.hello.SessionID, 2)
		require.Equal(t, first.hello.SessionID, second.hello.SessionID)
		second.expectPings(ids[2])
		second.expectEnd()

		afterAFailure := o.poll("", 0)
		require.NotEqual(t, first.hello.SessionID, afterAFailure.hello.SessionID)
		afterAFailure.expectPings(ids...)

		o.connect(protocol.StreamQuery{})
		require.Equal(t, admin.ConnectionStreaming, o.cluster().Connection)
		require.Empty(t, o.cluster().PollCause)
	})
}

func TestAPollThatCannotContinueStartsFromTheBeginning(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		id := p.ping("prod")
		older := o.poll("", 0).hello.SessionID
		o.poll("", 0)
		for _, sessionID := range []string{older, "unknown\x00", ""} {
			s := o.poll(sessionID, 1)
			require.NotEqual(t, sessionID, s.hello.SessionID)
			s.expectPings(id)
		}
		current := o.poll("", 0).hello.SessionID
		o.restarted().poll(current, 1).expectPings(id)
	})
}

func TestAPollEndsWithASnapshot(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		stored := must(p.admin.PutAdminConfig(p.ctx, "prod", protocol.AdminConfig{BaseDomain: "apps.example"}))(t)
		s := o.poll("", 0)
		require.Equal(t, stored, s.hello.AdminConfig)
		s.expectEnd()
	})
}

func TestAnIdlePollEndsByItselfAndKeepsItsSession(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		idle := o.poll("", 0)
		idle.expectEnd()
		id := p.ping("prod")
		next := o.poll(idle.hello.SessionID, 0)
		require.Equal(t, idle.hello.SessionID, next.hello.SessionID)
		next.expectPings(id)
	})
}

func TestAPollPastTheEndOfARestoredQueueMissesNothing(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		id := p.ping("prod")
		sessionID := o.poll("", 0).hello.SessionID
		o.poll(sessionID, 500).expectPings(id)
	})
}
