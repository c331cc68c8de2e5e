package platform_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func app(apiVersion, metadata, rest string) string {
	return fmt.Sprintf(`{"apiVersion":"tunnel.appbahn.eu/%s","kind":"App","metadata":{"namespace":"shop",%s}%s}`, apiVersion, metadata, rest)
}

func TestTheMirrorFollowsTheOrderOfReportsNotResourceVersions(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		other, _ := p.connected("staging")
		o.report(synced(app("v1", `"name":"web","resourceVersion":"900"`, "")))
		last := app("v2", `"name":"web","resourceVersion":"3","uid":"u","generation":4`, "")
		batch := synced(app("v1", `"name":"web","resourceVersion":"901"`, ""), last)
		batch.Items[1].Truncated = true
		o.report(batch)

		resources := o.resources()
		require.Len(t, resources, 1, "two versions of one group name one object")
		got := resources[0]
		require.JSONEq(t, string(protocol.MarkIncomplete([]byte(last))), string(got.Resource))
		require.WithinDuration(t, time.Now(), got.ObservedAt, waitTimeout)
		require.Equal(t, admin.Resource{
			APIVersion: "tunnel.appbahn.eu/v2", Kind: "App", Namespace: "shop", Name: "web", UID: "u", Generation: 4, Truncated: true,
			Resource: got.Resource, ObservedAt: got.ObservedAt, Readiness: got.Readiness, ReadinessMessage: got.ReadinessMessage,
		}, got)
		other.requireMirror()

		o.goodbye("")
		require.True(t, o.resources()[0].Stale)
	})
}

func TestADeletionSparesALaterObjectOfTheSameName(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		ref := protocol.ObjectRef{APIVersion: "tunnel.appbahn.eu/v1", Kind: "App", Namespace: "shop", Name: "web", UID: "earlier"}
		o.report(synced(app("v1", `"name":"web","uid":"later"`, "")), deleted(ref, configMapRef("web")))
		o.requireMirror("web")
		ref.UID = "later"
		o.report(deleted(ref))
		o.requireMirror()

		o.report(synced(configMap("a")), deleted(configMapRef("a"), configMapRef("b")), synced(configMap("b")))
		o.requireMirror("b")
	})
}

func TestTheMirrorTellsReadinessAndCanBeFiltered(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, _ := p.connected("prod")
		status := func(generation int, condition, value string) string {
			return fmt.Sprintf(`,"status":{"observedGeneration":%d,"conditions":[{"type":%q,"status":%q}]}`, generation, condition, value)
		}
		o.report(synced(
			configMap("plain"),
			app("v1", `"name":"ready","generation":2`, status(2, "Ready", "True")),
			app("v1", `"name":"behind","generation":2`, status(1, "Ready", "True")),
			app("v1", `"name":"stalled","generation":2`, status(2, "Stalled", "True")),
			app("v1", `"name":"going","deletionTimestamp":"2030-01-01T00:00:00Z"`, ""),
			app("v1", `"name":"odd","generation":"two"`, `,"status":{"conditions":7}`),
		))
		readiness := map[string]admin.Readiness{}
		for _, resource := range o.resources() {
			readiness[resource.Name] = resource.Readiness
		}
		require.Equal(t, map[string]admin.Readiness{
			"plain": admin.ReadinessReady, "ready": admin.ReadinessReady, "behind": admin.ReadinessInProgress,
			"stalled": admin.ReadinessFailed, "going": admin.ReadinessTerminating, "odd": admin.ReadinessUnknown,
		}, readiness)

		for filter, want := range map[admin.ObjectFilter]int{
			{Kind: "aPP"}: 5, {Namespace: "shop"}: 6, {Namespace: "sho"}: 0, {Kind: "App", Name: "ready"}: 1, {Name: "%"}: 0,
		} {
			require.Len(t, must(p.admin.ListResources(p.ctx, "prod", filter, admin.Page{}))(t).Items, want, "%+v", filter)
		}
	})
}
