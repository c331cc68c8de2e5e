package admission

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

func TestDecisionsAreReportedButNotDryRuns(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{Replicas: most(3)})
	require.NoError(t, f.member.Create(t.Context(), f.app("trial", 1), client.DryRunAll))
	requireDenied(t, f.member.Create(t.Context(), f.app("trial", 9), client.DryRunAll))
	require.NoError(t, f.create(f.operator, "web", 1))
	require.NoError(t, f.patch(f.member, "web", `{"spec":{"replicas":2}}`))
	require.NoError(t, f.scale(f.member, "web", 3))
	refusal := f.create(f.member, "api", 1)
	require.NoError(t, f.member.Delete(t.Context(), f.app("web", 0)))

	approvals, denials := f.trail()
	require.Contains(t, string(approvals[0].Item.Resource), `"name":"web"`, "the dry run came first")
	var approved []string
	for i, approval := range approvals {
		// When its cache is behind, the API server asks twice about one write.
		if i+1 < len(approvals) && approvals[i+1].Operation == approval.Operation {
			continue
		}
		ref, err := protocol.RefOf(approval.Item.Resource)
		require.NoError(t, err)
		var app appv1.App
		require.NoError(t, json.Unmarshal(approval.Item.Resource, &app))
		approved = append(approved, fmt.Sprintln(approval.User, approval.Operation, ref.Kind, ref.Name, *app.Spec.Replicas))
	}
	require.Equal(t, []string{
		"the-operator CREATE App web 1\n", "member UPDATE App web 2\n", "member SCALE App web 3\n", "member DELETE App web 3\n",
	}, approved)

	require.Len(t, denials, 1)
	require.Equal(t, protocol.AdmissionDenied{
		Object: protocol.ObjectRef{APIVersion: "tunnel.appbahn.eu/v1", Kind: "App", Namespace: f.namespace, Name: "api"},
		User:   "member", Operation: "CREATE", Reason: denials[0].Reason,
	}, denials[0])
	require.Contains(t, denials[0].Reason, "limit 3")
	requireDenied(t, refusal, denials[0].Reason)
}
