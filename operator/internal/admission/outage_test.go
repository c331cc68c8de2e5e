package admission

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

func TestWithTheOperatorDownWritesFailButCleanupGoesOn(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{})
	for _, name := range []string{"web", "collected", "in-a-deleted-namespace"} {
		require.NoError(t, f.create(f.member, name, 1))
	}
	f.stop()

	require.ErrorContains(t, f.create(f.member, "new", 1), unreachable)
	require.ErrorContains(t, f.patch(f.member, "web", `{"spec":{"replicas":2}}`), unreachable)
	require.ErrorContains(t, f.scale(f.member, "web", 2), unreachable)
	require.ErrorContains(t, f.member.Delete(t.Context(), f.app("web", 0)), unreachable)

	status := client.RawPatch("application/merge-patch+json", []byte(`{"status":{"replicas":1}}`))
	require.NoError(t, f.member.Status().Patch(t.Context(), f.app("web", 0), status))
	require.NoError(t, f.patch(f.member, "web", `{"metadata":{"finalizers":["example.com/hold"]}}`))

	collector := f.as("system:serviceaccount:kube-system:generic-garbage-collector")
	require.NoError(t, collector.Delete(t.Context(), f.app("collected", 0)))
	require.NoError(t, f.patch(collector, "web", `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Secret","name":"s","uid":"u"}]}}`))
	require.NoError(t, f.patch(collector, "web", `{"metadata":{"ownerReferences":null}}`))

	namespaceController := f.as("system:serviceaccount:kube-system:namespace-controller")
	require.NoError(t, namespaceController.DeleteAllOf(t.Context(), &appv1.App{}, client.InNamespace(f.namespace)))
	require.NoError(t, f.patch(f.member, "web", `{"metadata":{"finalizers":null}}`))
	var left appv1.AppList
	require.NoError(t, cluster.List(t.Context(), &left, client.InNamespace(f.namespace)))
	require.Empty(t, left.Items)
}

func TestAFinalizerPassesWhenItsControllerRespellsTheSpec(t *testing.T) {
	f := start(t)
	specs := map[string]string{
		"numbers": `{"spec":{"cpu":2,"memory":"1024Mi","expose":false,"env":[]}}`,
		"texts":   `{"spec":{"cpu":"0.5","env":[{"name":"A","value":""},{"name":"B","valueFrom":{"secretKeyRef":{"name":"s","key":"k"}}}]}}`,
	}
	for name, spec := range specs {
		require.NoError(t, f.create(f.operator, name, 1))
		require.NoError(t, f.patch(f.operator, name, spec))
	}
	f.stop()

	for name := range specs {
		var app appv1.App
		require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: f.namespace, Name: name}, &app))
		app.Finalizers = []string{"example.com/hold"}
		require.NoError(t, cluster.Update(t.Context(), &app), name)
	}
}

func TestPolicyAndUseHoldAfterARestart(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{Replicas: most(3)})
	require.NoError(t, f.create(f.member, "web", 2))
	f.stop()

	f.run()
	requireDenied(t, f.create(f.member, "api", 2), "limit 3, used 2")
	require.NoError(t, f.create(f.member, "api", 1))
}

func TestTheWebhookServesUntilTheTunnelHasDrained(t *testing.T) {
	f := install(t)
	f.launch(func(ctx context.Context) error {
		<-ctx.Done()
		return f.create(f.operator, "last-command", 1)
	})
	f.awaitAnswer()
	f.stop()
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: f.namespace, Name: "last-command"}, &appv1.App{}))
}

func TestAFormerLeaderAdmitsNothing(t *testing.T) {
	f := install(t)
	var deposed atomic.Bool
	f.config.Fence = func(context.Context) error {
		if deposed.Load() {
			return errors.New("another operator leads")
		}
		return nil
	}
	f.run()
	deposed.Store(true)
	require.ErrorContains(t, f.create(f.operator, "web", 1), "try again: another operator leads")
	approvals, denials := f.trail()
	require.Empty(t, approvals)
	require.Empty(t, denials)
}
