package platform_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (p *replica) rollOut(request admin.RolloutRequest) *admin.Rollout {
	p.t.Helper()
	request.Type = protocol.CommandPing
	return must(p.admin.CreateRollout(p.ctx, request, admin.EnqueueOptions{}))(p.t)
}

func (p *replica) rolloutCommands(id string) []admin.RolloutCommand {
	p.t.Helper()
	return must(p.admin.ListRolloutCommands(p.ctx, id, admin.CommandFilter{}, admin.Page{}))(p.t).Items
}

func TestARolloutWaitsForAnOfflineCluster(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		online, s := a.connected("online")
		offline := a.approved("offline")
		a.approved("unlabelled")
		a.operator("pending").register()
		for _, name := range []string{"online", "offline", "pending"} {
			a.label(name, "env", "prod")
		}
		payload := []byte(`{"n":1}`)
		rollout := b.rollOut(admin.RolloutRequest{Selector: "env=prod", CommandRequest: admin.CommandRequest{Payload: payload}})
		require.Equal(t, admin.Progress{Total: 2, Waiting: 1, Running: 1}, rollout.Progress)
		a.label("unlabelled", "env", "prod")

		command := expect[protocol.Command](s, "ping")
		require.JSONEq(t, string(payload), string(command.Payload))
		require.Equal(t, rollout.ID, a.command(command.CorrelationID).RolloutID)
		online.ack(command.CorrelationID)
		halfway := must(b.admin.GetRollout(b.ctx, rollout.ID, 100*time.Millisecond))(t)
		require.Equal(t, admin.Progress{Total: 2, Waiting: 1, Succeeded: 1}, halfway.Progress)
		require.False(t, halfway.Done)
		require.Equal(t, []bool{false, true}, each(b.rolloutCommands(rollout.ID), func(c admin.RolloutCommand) bool { return c.ClusterOnline }))

		unfinished := must(b.admin.ListRolloutCommands(b.ctx, rollout.ID, admin.CommandFilter{Unfinished: true}, admin.Page{}))(t).Items
		require.Equal(t, b.rolloutCommands(rollout.ID)[:1], unfinished)

		held := b.hold(http.MethodGet, "/rollouts/"+rollout.ID, nil)
		command = expect[protocol.Command](offline.connect(protocol.StreamQuery{}), "ping")
		require.JSONEq(t, string(payload), string(command.Payload))
		offline.answer(command.CorrelationID, protocol.Response{Status: protocol.AckConflict}).is(http.StatusNoContent)
		done := okAs[admin.Rollout](held())
		require.True(t, done.Done)
		require.Equal(t, admin.Progress{Total: 2, Succeeded: 1, Failed: 1}, done.Progress)
		require.Equal(t, []admin.Rollout{done}, must(a.admin.ListRollouts(a.ctx, admin.Page{}))(t).Items)
	})
}

func TestCancellingARolloutLeavesWhatIsFinal(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		finished, waiting := p.approved("a"), p.approved("b")
		p.approved("c")
		id := p.rollOut(admin.RolloutRequest{All: true}).ID
		finished.ack(p.rolloutCommands(id)[0].CorrelationID)
		require.NoError(t, p.admin.DeleteCluster(p.ctx, "c"))

		cancelled := must(p.admin.CancelRollout(p.ctx, id))(t)
		require.Equal(t, admin.Progress{Total: 3, Succeeded: 1, Cancelled: 1, Removed: 1}, cancelled.Progress)
		require.True(t, cancelled.Done)
		require.Equal(t, cancelled, must(p.admin.GetRollout(p.ctx, id, 0))(t))
		waiting.connect(protocol.StreamQuery{}).expectPings(p.ping("b"))
	})
}

func TestARolloutHonoursItsIdempotencyKey(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		a.approved("prod")
		key := withHeader("Idempotency-Key", "release-4")
		replies := atOnce(8, func(i int) reply {
			return []*replica{a, b}[i%2].callAdmin(http.MethodPost, "/rollouts", `{"type":"ping","all":true}`, key)
		})
		require.Len(t, tally(each(replies, func(r reply) string { return decode[admin.Rollout](t, r.is(http.StatusAccepted).body).ID })), 1)
		a.callAdmin(http.MethodPost, "/rollouts", `{"type":"ping","selector":"!env"}`, key).refused(http.StatusConflict, protocol.CodeIdempotency)
		require.Len(t, a.commands("prod", admin.CommandFilter{}), 1)
	})
}

func TestARolloutNeedsClustersThatItClearlyNames(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.approved("prod")
		for body, detail := range map[string]string{
			`{"type":"ping"}`: "selector", `{"type":"ping","selector":" "}`: "selector", `{"type":"ping","selector":"a in ("}`: "selector",
			`{"type":"ping","selector":"env=prod","all":true}`: "selector", `{"type":"reboot","all":true}`: "reboot",
		} {
			p.callAdmin(http.MethodPost, "/rollouts", body).invalid(detail)
		}
		p.callAdmin(http.MethodPost, "/rollouts", `{"type":"ping","selector":"env=prod"}`).refused(http.StatusNotFound, protocol.CodeNotFound, "env=prod")
		require.Empty(t, must(p.admin.ListRollouts(p.ctx, admin.Page{}))(t).Items)
		require.Empty(t, p.commands("prod", admin.CommandFilter{}))
	})
}
