package platform_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (p *replica) clusterNames(filter admin.ClusterFilter) []string {
	p.t.Helper()
	clusters := must(admin.All(func(page admin.Page) (*admin.List[admin.Cluster], error) {
		return p.admin.ListClusters(p.ctx, filter, admin.Page{Size: 2, Token: page.Token})
	}))(p.t)
	return each(clusters, func(c admin.Cluster) string { return c.Name })
}

func TestTheFleetIsCountedAndFiltered(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		p.connected("eu-stream")
		p.approved("eu-poll").poll("", 0)
		p.approved("off")
		p.connected("revoked")
		must(p.admin.RevokeCluster(p.ctx, "revoked"))(t)
		p.register(registration("waiting", 1)).is(http.StatusOK)
		p.register(registration("off", 2)).is(http.StatusOK)
		ids := p.pings("off", 2)

		require.Equal(t, &admin.Fleet{
			Total: 5, Approved: 3, Pending: 1, Revoked: 1, Streaming: 1, Polling: 1, Offline: 1, PendingKeys: 2,
			QueueDepth: 2, OldestUnfinishedAt: p.command(ids[0]).CreatedAt,
		}, must(p.admin.Fleet(p.ctx))(t))
		for filter, want := range map[admin.ClusterFilter]string{
			{}:                                      "eu-poll eu-stream off revoked waiting",
			{Search: "u-"}:                          "eu-poll eu-stream",
			{Status: protocol.StatusRevoked}:        "revoked",
			{Connection: admin.ConnectionPolling}:   "eu-poll",
			{Connection: admin.ConnectionStreaming}: "eu-stream",
			{HasPendingKeys: true}:                  "off waiting",
			{Connection: admin.ConnectionOffline, Status: protocol.StatusApproved}: "off",
		} {
			require.Equal(t, strings.Fields(want), p.clusterNames(filter), "%+v", filter)
		}
		for _, query := range []string{"status=approved-ish", "connection=fast", "hasPendingKeys=maybe", "selector=a+in+(b"} {
			name, _, _ := strings.Cut(query, "=")
			p.callAdmin(http.MethodGet, "/clusters?"+query, nil).invalid(name)
		}
	})
}

func TestSelectorsMatchAsInKubernetes(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		for name, labels := range map[string]map[string]string{
			"a": {"env": "prod", "example.com/zone": "eu"}, "b": {"env": "prod"}, "c": {"env": "dev"}, "d": {"env": ""}, "e": nil,
		} {
			p.approved(name)
			must(p.admin.LabelCluster(p.ctx, name, admin.LabelsRequest{Set: labels}))(t)
		}
		for selector, want := range map[string]string{
			"env=prod": "a b", "env==prod,example.com/zone=eu": "a", "env!=prod": "c d e", "env=": "d", "env": "a b c d", "!env": "e",
			"env in (dev, prod)": "a b c", "env notin (prod)": "c d e", "env=Prod": "",
		} {
			require.Equal(t, strings.Fields(want), p.clusterNames(admin.ClusterFilter{Selector: selector}), selector)
		}
	})
}

func TestLabelsChangeOneByOneAndNoneIsLostInARace(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		for _, err := range atOnce(10, func(i int) error {
			change := admin.LabelsRequest{Set: map[string]string{fmt.Sprint("key-", i): "v"}}
			return errorOf([]*replica{a, b}[i%2].admin.LabelCluster(a.ctx, "prod", change))
		}) {
			require.NoError(t, err)
		}
		changed := must(a.admin.LabelCluster(a.ctx, "prod", admin.LabelsRequest{Set: map[string]string{"key-1": "w"}, Remove: []string{"key-0", "absent"}}))(t)
		require.Len(t, changed.Labels, 9)
		require.Equal(t, "w", changed.Labels["key-1"])

		for _, labels := range []map[string]string{{"a b": "v"}, {"key": "a,b"}, {"": "v"}, {"key": strings.Repeat("v", 64)}} {
			a.callAdmin(http.MethodPatch, "/clusters/prod/labels", admin.LabelsRequest{Set: labels}).invalid("label")
		}
		require.Equal(t, changed.Labels, o.cluster().Labels)
	})
}
