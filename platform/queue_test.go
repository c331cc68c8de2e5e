package platform_test

import (
	"cmp"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestACommandGoesFromQueuedToDeliveredToSucceeded(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		request := applyRequest(configMap("a"), configMap("b"))
		stored := p.tryEnqueue("prod", request).accepted()
		require.Equal(t, admin.Command{
			CorrelationID: stored.CorrelationID, ClusterName: "prod", Type: protocol.CommandApply, Sequence: 1, State: admin.StateQueued,
			Summary: "ConfigMap shop/a and 1 more", Actor: p.actor(), CreatedAt: stored.CreatedAt,
		}, stored)
		require.JSONEq(t, string(request.Payload), string(p.command(stored.CorrelationID).Payload))
		require.EqualValues(t, 1, o.cluster().QueueDepth)

		expect[protocol.Command](o.connect(protocol.StreamQuery{}), "apply-resource")
		p.awaitState(stored.CorrelationID, admin.StateDelivered)
		o.ack(stored.CorrelationID)
		p.requireState(stored.CorrelationID, admin.StateSucceeded)
		require.Empty(t, p.command(stored.CorrelationID).Payload)
	})
}

func TestEachCommandTypeIsAFrameOfItsName(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		_, s := p.connected("prod")
		manifests := string(applyRequest(configMap("a")).Payload)
		for commandType, payload := range map[string]string{
			"apply-resource": manifests, "diff-resource": manifests,
			"delete-resource": `{"objects":[{"apiVersion":"v1","kind":"Namespace","name":"shop","uid":"u"}]}`,
			"full-resync":     "", "rotate-key": "{}", "ping": `{"any":["thing"]}`,
			"acme.example/rotate": `{"objects":"opaque"}`,
		} {
			id := p.enqueue("prod", admin.CommandRequest{Type: protocol.CommandType(commandType), Payload: []byte(payload)})
			command := expect[protocol.Command](s, commandType)
			require.Equal(t, id, command.CorrelationID)
			require.JSONEq(t, cmp.Or(payload, "{}"), string(command.Payload))
		}
	})
}

func TestABadCommandIsNamedAndNotStored(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.approved("prod")
		for body, detail := range map[string]string{
			`{}`:                                                                "type",
			`{"type":"reboot"}`:                                                 "reboot",
			`{"type":"disconnect"}`:                                             "disconnect",
			`{"type":"a/b\nevent: disconnect"}`:                                 "type",
			`{"type":"ping","payload":[]}`:                                      "payload",
			`{"type":"a/b","payload":"text"}`:                                   "payload",
			`{"type":"ping","ttlSeconds":-1}`:                                   "ttlSeconds",
			`{"type":"ping","ttlSeconds":"60"}`:                                 "ttlSeconds",
			`{"type":"ping","ttlSeconds":9223372036854775807}`:                  "ttlSeconds",
			`{"type":"apply-resource"}`:                                         "objects",
			`{"type":"apply-resource","payload":{"objects":[]}}`:                "objects",
			`{"type":"apply-resource","payload":{"objects":[null]}}`:            "objects[0]",
			string(encode(applyRequest(configMap("a"), `{"apiVersion":"v1"}`))): "objects[1]",
			`{"type":"delete-resource","payload":{"objects":[{"apiVersion":"v1","kind":"A"}]}}`: "name",
		} {
			p.tryEnqueue("prod", body).invalid(detail)
		}
		require.Empty(t, p.commands("prod", admin.CommandFilter{}))
	})
}

func TestAnIdempotencyKeyStoresOneCommand(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		a.approved("staging")
		key := withHeader("Idempotency-Key", "deploy-17")
		replies := atOnce(12, func(i int) reply { return []*replica{a, b}[i%2].tryEnqueue("prod", pingRequest(), key) })
		ids := each(replies, func(r reply) string { return r.accepted().CorrelationID })
		require.Len(t, tally(ids), 1)

		for _, other := range []string{`{"type":"ping","payload":{"n":1}}`, `{"type":"full-resync"}`, `{"type":"ping","ttlSeconds":60}`} {
			a.tryEnqueue("prod", other, key).refused(http.StatusConflict, protocol.CodeIdempotency)
		}
		require.NotEqual(t, ids[0], a.tryEnqueue("staging", pingRequest(), key).accepted().CorrelationID, "each cluster has its own keys")

		o.ack(ids[0])
		late := b.tryEnqueue("prod", pingRequest(), key).accepted()
		require.Equal(t, admin.StateSucceeded, late.State)
		require.Equal(t, ids[:1], a.commandIDs("prod", admin.CommandFilter{}))
		require.EqualValues(t, 2, a.command(a.ping("prod")).Sequence, "a repeat takes no number")
	})
}

func TestACommandPastItsTTLIsNotDelivered(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		brief, lasting := p.enqueue("prod", admin.CommandRequest{Type: protocol.CommandPing, TTLSeconds: 1}), p.ping("prod")
		expired := must(p.admin.GetCommand(p.ctx, brief, waitTimeout))(t)
		require.Equal(t, admin.StateExpired, expired.State)
		require.False(t, expired.MayStillRun)
		require.False(t, expired.FinishedAt.Before(expired.ExpiresAt))
		require.True(t, p.command(lasting).ExpiresAt.IsZero())
		o.connect(protocol.StreamQuery{}).expectPings(lasting)

		o.ack(brief)
		p.requireState(brief, admin.StateSucceeded)
	})
}

func TestCancellingStopsDeliveryAndAnAckStillCounts(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		unsent, sent := a.ping("prod"), a.ping("prod")
		cancelled := must(b.admin.CancelCommand(b.ctx, unsent))(t)
		require.Equal(t, admin.StateCancelled, cancelled.State)
		require.False(t, cancelled.MayStillRun)

		o.connect(protocol.StreamQuery{}).expectPings(sent)
		require.True(t, must(b.admin.CancelCommand(b.ctx, sent))(t).MayStillRun)
		o.connect(protocol.StreamQuery{}).expectPings(a.ping("prod"))

		o.answer(sent, protocol.Response{Status: protocol.AckConflict}).is(http.StatusNoContent)
		final := must(b.admin.CancelCommand(b.ctx, sent))(t)
		require.Equal(t, admin.StateFailed, final.State)
		require.False(t, final.MayStillRun)
	})
}

func TestACommandThatWasSentMayStillRunAfterItsSessionEnds(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, s := p.connected("prod")
		id := p.ping("prod")
		s.expectPings(id)
		o.goodbye("")
		require.True(t, must(p.admin.CancelCommand(p.ctx, id))(t).MayStillRun)
		s.expectEnd()
		require.False(t, must(p.admin.CancelCommand(p.ctx, p.ping("prod")))(t).MayStillRun)

		s, id = o.connect(protocol.StreamQuery{}), p.ping("prod")
		s.expectPings(id)
		must(p.admin.RevokeCluster(p.ctx, "prod"))(t)
		require.True(t, must(p.admin.CancelCommand(p.ctx, id))(t).MayStillRun)
	})
}

func TestCommandsAreListedByStateInEitherOrder(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, s := p.connected("prod")
		ids := p.pings("prod", 3)
		s.expectPings(ids...)
		eventually(t, "the deliveries are recorded", func() bool {
			return len(p.commands("prod", admin.CommandFilter{State: admin.StateDelivered})) == len(ids)
		})
		o.goodbye("")
		s.expectEnd()
		ids = append(ids, p.ping("prod"))
		o.ack(ids[0])
		must(p.admin.CancelCommand(p.ctx, ids[1]))(t)
		for filter, want := range map[admin.CommandFilter][]string{
			{}:                                    ids,
			{State: admin.StateSucceeded}:         ids[:1],
			{State: admin.StateCancelled}:         ids[1:2],
			{State: admin.StateDelivered}:         ids[2:3],
			{State: admin.StateQueued}:            ids[3:],
			{State: admin.StateFailed}:            {},
			{Unfinished: true, NewestFirst: true}: {ids[3], ids[2]},
		} {
			require.Equal(t, want, p.commandIDs("prod", filter), "%+v", filter)
		}
	})
}
