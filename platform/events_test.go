package platform_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestABadEventFailsAlone(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		bad := []any{
			`null`, `7`, `{}`, `{"type":7}`, `{"type":"from-the-future"}`, `{"type":"acme.example/unhandled","payload":{}}`,
			`{"type":"resource-sync-batch","items":"a"}`, synced(`{"kind":"ConfigMap"}`), deleted(protocol.ObjectRef{Name: "a"}),
			chunk("", 0, true), chunk("sync", -1, true), `{"type":"status-event"}`, `{"type":"admission-approved"}`, `{"type":"admission-denied"}`,
		}
		events := append(append([]any{}, bad...), synced(configMap("a")))
		response := okAs[protocol.EventsResponse](o.postEvents(1, events...))
		require.Equal(t, 1, response.AcceptedCount)
		require.Len(t, response.Rejected, len(bad))
		for i, rejection := range response.Rejected {
			require.Equal(t, i, rejection.Index)
			require.NotEmpty(t, rejection.Reason)
		}
		o.requireMirror("a")
	})
}

func TestEventsNeedAStreamFirst(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		o.postEvents(1, synced(configMap("a"))).refused(http.StatusConflict, protocol.CodeStaleInstance)
		o.requireMirror()
	})
}

func TestOnlyAGapInTheSequenceAsksForAResync(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o, s := a.connected("prod")
		o.postEvents(1, synced(configMap("a"))).is(http.StatusOK)
		o.via(b).postEvents(2, deleted(configMapRef("a"))).is(http.StatusOK)
		o.postEvents(1, synced(configMap("a"))).is(http.StatusOK)
		o.postEvents(2, synced(configMap("repeat"))).is(http.StatusOK)
		o.postEvents(9).is(http.StatusOK)
		o.postEvents(0, synced(configMap("unnumbered"))).is(http.StatusOK)
		o.postEvents(3, `{"type":"from-the-future"}`).is(http.StatusOK)
		o.postEvents(4, synced(configMap("b"))).is(http.StatusOK)
		o.requireMirror("b", "unnumbered")
		s.expectPings(a.ping("prod"))

		o.via(b).postEvents(6, synced(configMap("c"))).is(http.StatusOK)
		resync := expect[protocol.Command](s, "full-resync")
		require.Empty(t, a.command(resync.CorrelationID).Actor)
		o.postEvents(5, synced(configMap("overtaken"))).is(http.StatusOK)
		o.postEvents(8, synced(configMap("d"))).is(http.StatusOK)
		o.requireMirror("b", "c", "d", "unnumbered")
		s.expectPings(a.ping("prod")) // One unfinished resync serves for both gaps.
	})
}

func TestTheSequenceOutlivesASessionButNotAnInstance(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(synced(configMap("a")))
		o.report(synced(configMap("b")))
		require.EqualValues(t, 2, o.connect(protocol.StreamQuery{}).hello.EventSequence)
		o.report(deleted(configMapRef("a")))

		next := o.restarted()
		s := next.connect(protocol.StreamQuery{})
		require.Zero(t, s.hello.EventSequence)
		next.report(synced(configMap("c")))
		next.requireMirror("b", "c")
		s.expectPings(p.ping("prod"))
	})
}

func warning(name, message string, at time.Time) protocol.StatusEvent {
	return protocol.StatusEvent{
		Type: protocol.EventStatus, Object: configMapRef(name), Severity: protocol.SeverityWarning, Reason: "BackOff", Message: message, Time: at,
	}
}

func (o *operator) events(filter admin.ObjectFilter) []admin.Event {
	o.t.Helper()
	return must(o.platform.admin.ListEvents(o.platform.ctx, o.name, filter, admin.Page{}))(o.t).Items
}

func TestStatusEventsAreCountedAndListedLastSeenFirst(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		first := time.Now().Add(-time.Hour).Truncate(time.Second).UTC()
		later := first.Add(time.Minute)
		o.report(warning("a", "crashed", first), warning("b", "crashed", first))
		o.report(warning("a", "crashed", later.In(time.FixedZone("", -7*60*60))), warning("c", "no time given", time.Time{}))

		events := o.events(admin.ObjectFilter{})
		require.Equal(t, []string{"c", "a", "b"}, each(events, func(e admin.Event) string { return e.Object.Name }))
		require.WithinDuration(t, time.Now(), events[0].LastSeenAt, waitTimeout)
		require.Equal(t, []admin.Event{{
			Object: configMapRef("a"), Severity: protocol.SeverityWarning, Reason: "BackOff", Message: "crashed",
			Count: 2, FirstSeenAt: first, LastSeenAt: later,
		}}, o.events(admin.ObjectFilter{Kind: "configmap", Namespace: "shop", Name: "a"}))
	})
}

func TestAnEventFromAnAbsurdTimeDoesNotBreakTheList(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		for _, at := range []string{"9999-12-31T23:59:59-23:00", "0000-01-01T00:00:00+23:00"} {
			o.report(`{"type":"status-event","object":` + string(encode(configMapRef("a"))) + `,"message":"` + at + `","time":"` + at + `"}`)
		}
		o.report(warning("b", "the latest", time.Time{}))
		require.Equal(t, "the latest", o.events(admin.ObjectFilter{})[0].Message)
	})
}

func TestAdmissionsAreATrailAndStayOutOfTheMirror(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.report(
			protocol.AdmissionApproved{Type: protocol.EventAdmissionApproved, Item: items(configMap("a"))[0], User: "ci", Operation: "CREATE"},
			protocol.AdmissionDenied{Type: protocol.EventAdmissionDenied, Object: configMapRef("b"), User: "dev", Operation: "UPDATE", Reason: "quota"},
		)
		trail := must(p.admin.ListAdmissions(p.ctx, "prod", admin.ObjectFilter{}, admin.Page{}))(t).Items
		require.Len(t, trail, 2)
		require.Equal(t, []admin.Admission{
			{Object: configMapRef("b"), User: "dev", Operation: "UPDATE", Reason: "quota", Time: trail[0].Time},
			{Object: configMapRef("a"), Allowed: true, User: "ci", Operation: "CREATE", Time: trail[1].Time},
		}, trail)
		require.Equal(t, trail[1:], must(p.admin.ListAdmissions(p.ctx, "prod", admin.ObjectFilter{Name: "a"}, admin.Page{}))(t).Items)
		o.requireMirror()
	})
}

func TestABadBatchIsRefusedWhole(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		o.postEvents(-1, synced(configMap("a"))).invalid("sequence")
		o.post(protocol.PathEvents, protocol.EventsRequest{Events: []json.RawMessage{encode(synced(configMap("a")))}}).invalid("clusterName")
		o.post(protocol.PathEvents, `{"clusterName":"prod","events":{}}`).invalid("events")
		o.requireMirror()
	})
}
