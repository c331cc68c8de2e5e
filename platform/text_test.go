package platform_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// awkward holds what would break a frame, a query, a log line or a terminal.
const awkward = "a\x00b\r\n\nevent: disconnect\ndata: {}\n\n'; -- %_\\ ? $1 @name \x1b[2J <b>\u2028😀"

func awkwardObject() string {
	text := string(encode(jsonString(awkward)))
	return "{\r\n\t" + `"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},` + "\n\n" +
		`"data":{` + text + `:` + text + `},"big":12345678901234567890123,"lone":"\ud800"}`
}

func requireSameObject(t *testing.T, got json.RawMessage) {
	t.Helper()
	require.JSONEq(t, awkwardObject(), string(got))
	require.Contains(t, string(got), "12345678901234567890123")
}

func TestPayloadsAndResourcesKeepEveryCharacter(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o, s := a.connected("prod")
		id := b.tryEnqueue("prod", `{"type":"ping","payload":`+awkwardObject()+`}`).accepted().CorrelationID
		requireSameObject(t, expect[protocol.Command](s, "ping").Payload)
		requireSameObject(t, expect[protocol.Command](o.connect(protocol.StreamQuery{}), "ping").Payload)

		o.answer(id, protocol.Response{Status: protocol.AckOk, Message: awkward, Payload: []byte(awkwardObject())}).is(http.StatusNoContent)
		require.Equal(t, awkward, b.command(id).Response.Message)
		requireSameObject(t, b.command(id).Response.Payload)

		o.report(synced(awkwardObject()))
		requireSameObject(t, o.resources()[0].Resource)

		policy := protocol.QuotaRBAC{PlatformAdminGroups: []string{awkward}}
		must(b.admin.PutQuotaRBAC(b.ctx, "prod", policy))(t)
		require.Equal(t, policy, o.connect(protocol.StreamQuery{}).hello.QuotaRBAC.Snapshot)
	})
}

func TestAnyTextIsAcceptedInEveryFreeField(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		o.instance = awkward
		o.bearer = o.mint(time.Now(), 5*time.Minute)
		request := o.registration()
		request.OperatorVersion, request.OperatorInstanceID, request.JoinToken = awkward, awkward, awkward
		p.register(request).is(http.StatusOK)
		query := protocol.StreamQuery{
			OperatorVersion: awkward + "\xff", ClusterUID: awkward, PollCause: awkward, CommandTypes: []string{awkward}, Features: []string{awkward},
		}
		o.connect(query)
		s := o.connect(query)

		ref := configMapRef(awkward)
		o.report(
			synced(configMap(awkward)), warning(awkward, awkward, time.Time{}), chunk(awkward, 0, false),
			protocol.AdmissionDenied{Type: protocol.EventAdmissionDenied, Object: ref, User: awkward, Operation: awkward, Reason: awkward},
		)
		o.requireMirror(awkward)
		require.Contains(t, o.events(admin.ObjectFilter{Name: awkward})[0].Message, awkward[2:])
		o.report(deleted(ref))
		o.requireMirror()

		id := p.tryEnqueue("prod", applyRequest(configMap(awkward)), withHeader("Idempotency-Key", "'%é")).accepted().CorrelationID
		require.Equal(t, id, expect[protocol.Command](s, "apply-resource").CorrelationID)
		o.post(protocol.PathGoodbye, protocol.GoodbyeRequest{ClusterName: "prod", SessionID: awkward}).is(http.StatusOK)
		o.post(protocol.PathGoodbye, protocol.GoodbyeRequest{ClusterName: "prod", Reason: awkward}).is(http.StatusOK)
		require.Contains(t, o.cluster().DisconnectReason, awkward[2:])

		require.False(t, strings.ContainsAny(p.log.String(), "\x00\x1b\r"))
		require.NotContains(t, p.log.String(), "\nevent: disconnect")
	})
}

func TestAwkwardTextInAFilterMatchesNothing(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(synced(configMap("a")))
		for _, text := range []string{awkward, "\xff", "%", "_", "\\", "' OR ''='"} {
			require.Empty(t, p.clusterNames(admin.ClusterFilter{Search: text}))
			require.Empty(t, p.audit(admin.AuditFilter{Actor: text, Action: text, ClusterName: text}))
			filter := admin.ObjectFilter{Kind: text, Namespace: text, Name: text}
			require.Empty(t, must(p.admin.ListResources(p.ctx, "prod", filter, admin.Page{}))(t).Items)
		}
	})
}
