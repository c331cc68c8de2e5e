package platform_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestOnlyAKeyThatTheNameOfferedCanBeApproved(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		prod, staging := p.operator("prod"), p.operator("staging")
		prod.register()
		staging.register()
		for _, fingerprint := range []string{strings.Repeat("0", 64), staging.fingerprint()} {
			requireProblem(t, errorOf(p.admin.ApproveCluster(p.ctx, "prod", fingerprint)), http.StatusConflict, protocol.CodeKeyNotOffered)
		}
		p.callAdmin(http.MethodPost, "/clusters/prod/approve", "{}").invalid("fingerprint")
		require.Equal(t, protocol.StatusPending, prod.cluster().Status)
	})
}

func TestApprovingAnotherKeyKeepsLabelsAndQueueAndForgetsTheOldKey(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		old, s := a.connected("prod")
		old.check().is(http.StatusOK)
		a.label("prod", "env", "prod")
		id := a.ping("prod")
		s.expectPings(id)

		next := b.approved("prod")
		s.expectEnd()
		old.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
		require.False(t, next.cluster().Online)
		require.Equal(t, map[string]string{"env": "prod"}, next.cluster().Labels)
		next.connect(protocol.StreamQuery{}).expectPings(id)
	})
}

func TestRevokingEndsTheStreamAndKeepsTheQueue(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o, s := a.connected("prod")
		id := a.ping("prod")
		s.expectPings(id)

		revoked := must(b.admin.RevokeCluster(b.ctx, "prod"))(t)
		require.Equal(t, protocol.StatusRevoked, revoked.Status)
		require.False(t, revoked.Online)
		o.answer(id, protocol.Response{Status: protocol.AckOk}).refused(http.StatusForbidden, protocol.CodeRevoked)
		s.expectDisconnect(protocol.DisconnectRevoked)

		o.via(b).approve()
		o.connect(protocol.StreamQuery{}).expectPings(id)
	})
}

func TestDeletingAClusterForgetsAllOfIt(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o, s := a.connected("prod")
		id := a.ping("prod")
		s.expectPings(id)
		o.report(synced(configMap("a")))
		a.label("prod", "env", "prod")
		must(a.admin.PutAdminConfig(a.ctx, "prod", protocol.AdminConfig{BaseDomain: "apps.example"}))(t)
		expect[protocol.Snapshot[protocol.AdminConfig]](s, protocol.FrameAdminConfig)

		require.NoError(t, b.admin.DeleteCluster(b.ctx, "prod"))
		o.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
		s.expectEnd()
		requireProblem(t, errorOf(a.admin.GetCommand(a.ctx, id, 0)), http.StatusNotFound, protocol.CodeCommandNotFound)

		require.Equal(t, protocol.StatusPending, o.register())
		o.approve()
		require.Empty(t, o.cluster().Labels)
		o.requireMirror()
		s = o.connect(protocol.StreamQuery{})
		require.Nil(t, s.hello.AdminConfig)
		s.expectPings(a.ping("prod"))
	})
}

func TestARejectedKeyStaysOffTheListAndCanStillBeApproved(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.operator("prod")
		o.register()
		require.Empty(t, must(p.admin.RejectKey(p.ctx, "prod", o.fingerprint()))(t).PendingKeys)
		require.Equal(t, protocol.StatusRevoked, o.register())
		o.check().refused(http.StatusForbidden, protocol.CodeRevoked)
		require.Empty(t, o.cluster().PendingKeys)
		require.Zero(t, must(p.admin.Fleet(p.ctx))(t).PendingKeys)
		requireProblem(t, errorOf(p.admin.RejectKey(p.ctx, "prod", strings.Repeat("0", 64))), http.StatusConflict, protocol.CodeKeyNotOffered)

		o.approve()
		o.check().is(http.StatusOK)
	})
}

func TestACopiedKeyIsRefusedAndShownUntilTheKeyIsApprovedAgain(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		s := o.connect(protocol.StreamQuery{ClusterUID: "original"})
		clone := o.restarted().via(b)
		for _, poll := range []bool{false, true} {
			requireProblem(t, clone.tryConnect(protocol.StreamQuery{ClusterUID: "copy", Poll: poll}), http.StatusConflict, protocol.CodeCopiedKey)
		}
		clone.postEvents(1, synced(configMap("a"))).refused(http.StatusConflict, protocol.CodeStaleInstance)
		clone.goodbye("")
		cluster := o.cluster()
		require.Equal(t, []string{"original", "copy"}, []string{cluster.ClusterUID, cluster.CopiedKey.ClusterUID})
		require.True(t, cluster.Online)
		s.expectPings(a.ping("prod"))

		o.approve()
		require.Nil(t, o.cluster().CopiedKey)
		clone.connect(protocol.StreamQuery{ClusterUID: "copy"})
		require.Equal(t, "copy", o.cluster().ClusterUID)
	})
}

func (p *replica) label(cluster, key, value string) {
	p.t.Helper()
	must(p.admin.LabelCluster(p.ctx, cluster, admin.LabelsRequest{Set: map[string]string{key: value}}))(p.t)
}
