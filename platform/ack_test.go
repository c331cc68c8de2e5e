package platform_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestTheFirstAckSetsTheState(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		for status := range strings.FieldsSeq("Ok InvalidArgument PermissionDenied NotFound Conflict Unsupported Timeout InternalError") {
			id := p.ping("prod")
			first := protocol.Response{Status: protocol.AckStatus(status), Message: "first", Payload: []byte(`{"n":12345678901234567890}`)}
			o.answer(id, first).is(http.StatusNoContent)
			o.ack(id)

			command := p.command(id)
			require.Equal(t, &first, command.Response)
			require.Equal(t, status == "Ok", command.State == admin.StateSucceeded)
			require.Equal(t, status != "Ok", command.State == admin.StateFailed)
			require.False(t, command.FinishedAt.Before(command.CreatedAt))
		}
		require.Zero(t, o.cluster().QueueDepth)
	})
}

func TestRacingAcksAllSucceedAndOneStands(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		id := a.ping("prod")
		for _, r := range atOnce(16, func(i int) reply {
			return o.via([]*replica{a, b}[i%2]).answer(id, protocol.Response{Status: []protocol.AckStatus{"Ok", "Timeout", "Conflict"}[i%3]})
		}) {
			r.is(http.StatusNoContent)
		}
		command := b.command(id)
		require.Equal(t, command.Response.Status == protocol.AckOk, command.State == admin.StateSucceeded)
	})
}

func TestAnAckForAnUnknownOrForeignCommandIsNotFound(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, other := p.approved("prod"), p.approved("staging")
		foreign, finished := p.ping("staging"), p.ping("staging")
		other.ack(finished)
		for _, id := range []string{foreign, finished, "00000000-0000-7000-8000-000000000000", "no-id", "a\x00'/b"} {
			o.answer(id, protocol.Response{Status: protocol.AckOk}).refused(http.StatusNotFound, protocol.CodeCommandNotFound)
		}
		p.requireState(foreign, admin.StateQueued)
	})
}

func TestAMalformedAckLeavesTheCommandUnfinished(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		id := p.ping("prod")
		for _, body := range []string{`{}`, `{"response":null}`, `{"response":{"status":"OK"}}`, `{"response":{"status":7}}`} {
			o.post(protocol.AckPath(id), body).invalid("status")
		}
		p.requireState(id, admin.StateQueued)
	})
}

func TestInABatchOfAcksEachStandsAlone(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		p.approved("staging")
		ids, foreign := p.pings("prod", 4), p.ping("staging")
		ack := func(id, status string) string {
			return `{"correlationId":"` + id + `","response":{"status":` + status + `}}`
		}
		batch := func(acks ...string) protocol.BatchAckResponse {
			return okAs[protocol.BatchAckResponse](o.post(protocol.PathAcks, `{"acks":[`+strings.Join(acks, ",")+`]}`, offSpec))
		}

		response := batch(
			ack(ids[0], `"Ok"`), ack(ids[0], `"Timeout"`), ack("no-id", `"Ok"`), ack(foreign, `"Ok"`),
			ack(ids[1], `"Maybe"`), ack(ids[2], `7`), ack(ids[3], `"Conflict"`),
		)
		require.ElementsMatch(t, []string{"no-id", foreign}, response.Unknown)
		require.Equal(t, []int{4, 5}, each(response.Rejected, func(r protocol.Rejection) int { return r.Index }))
		require.Equal(t, []admin.CommandState{admin.StateSucceeded, admin.StateQueued, admin.StateQueued, admin.StateFailed},
			each(ids, func(id string) admin.CommandState { return p.command(id).State }))

		require.Equal(t, protocol.BatchAckResponse{Unknown: []string{}}, batch())
		repeat := protocol.BatchAckRequest{Acks: []protocol.Ack{{CorrelationID: ids[3], Response: protocol.Response{Status: protocol.AckOk}}}}
		require.Empty(t, okAs[protocol.BatchAckResponse](o.post(protocol.PathAcks, repeat)).Unknown)
		p.requireState(ids[3], admin.StateFailed)
	})
}
