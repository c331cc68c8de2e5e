//go:build kind

package kind

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

const policy = `
environments:
  - namespace: team
    allowedUserSubjects: [kubernetes-admin]
    limits: {resources: 1}`

func testAdmission(t *testing.T, f *fleet) {
	create := func(name string, flags ...string) harness.Result {
		return f.home.run(t, string(app("team", name, serverImage, 0)), "kubectl", append([]string{"create", "-f", "-"}, flags...)...)
	}
	f.platform.awaitOnline(t, local)
	f.platform.apply(t, local, namespaceManifest("team"))
	leader := awaitWebhookLeader(t, f.home, "")
	require.Contains(t, create("first").Stderr, "appbahnctl policy set")

	f.platform.ctl(t, policy, "policy", "set", "--cluster", local, "-f", "-").OK()
	f.platform.await(t, local, func(collect *assert.CollectT, cluster *admin.Cluster) {
		assert.Equal(collect, cluster.QuotaRBAC.Stored, cluster.QuotaRBAC.InForce)
	})
	create("first").OK()
	require.Contains(t, create("second").Stderr, "quota")
	eventually(t, "the decisions reach the audit trail", func(collect *assert.CollectT) {
		trail, err := f.platform.ListAdmissions(t.Context(), local, admin.ObjectFilter{Namespace: "team"}, admin.Page{})
		require.NoError(collect, err)
		var allowed []bool
		for _, decision := range trail.Items {
			allowed = append(allowed, decision.Allowed)
		}
		assert.Equal(collect, []bool{false, true, false}, allowed)
	})

	f.home.kubectl(t, "delete", "pod", leader, timeoutFlag)
	awaitWebhookLeader(t, f.home, leader)
	eventually(t, "the next leader holds the same quota", func(collect *assert.CollectT) {
		assert.Contains(collect, create("second", "--dry-run=server").Stderr, "quota")
	})
	f.home.awaitRollout(t, "appbahn-operator")
}

// awaitWebhookLeader waits until, of two operator pods, the webhook's Service
// leads to just the one that holds the Lease.
func awaitWebhookLeader(t *testing.T, c *cluster, other string) (leader string) {
	t.Helper()
	eventually(t, "the webhook leads to the leader", func(collect *assert.CollectT) {
		require.Len(collect, c.pods(t, collect, "appbahn-operator"), 2)
		var slices discoveryv1.EndpointSliceList
		require.NoError(collect, c.client.List(t.Context(), &slices,
			client.InNamespace(system), client.MatchingLabels{discoveryv1.LabelServiceName: "appbahn-operator-webhook"}))
		require.Len(collect, slices.Items, 1)
		require.Len(collect, slices.Items[0].Endpoints, 1)
		leader = slices.Items[0].Endpoints[0].TargetRef.Name
		assert.NotEqual(collect, other, leader)
		assert.Contains(collect, c.kubectl(t, "get", "lease/appbahn-operator", "--output=jsonpath={.spec.holderIdentity}"), leader)
	})
	return leader
}
