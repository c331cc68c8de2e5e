package controller

import (
	"log/slog"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/operator/internal/snapshot"
	"github.com/appbahn/tunnel/protocol"
)

var cluster clustertest.Cluster

func TestMain(m *testing.M) { os.Exit(cluster.Run(m)) }

// fixture is a controller with a namespace of its own.
type fixture struct {
	t         *testing.T
	namespace string
	snapshots *snapshot.Store
	stop      func()
}

func start(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, namespace: cluster.CreateNamespace(t)}
	f.run()
	return f
}

func (f *fixture) run() {
	f.snapshots = snapshot.NewStore(cluster, f.namespace, slog.New(slog.DiscardHandler))
	f.stop = cluster.StartManager(f.t, cluster.Config, func(mgr manager.Manager) error {
		return Add(mgr, f.snapshots, clustertest.Only(f.namespace))
	})
}

func (f *fixture) create(name string, change func(*appv1.AppSpec)) *appv1.App {
	app := clustertest.App(f.namespace, name)
	if change != nil {
		change(&app.Spec)
	}
	require.NoError(f.t, cluster.Create(f.t.Context(), app))
	return app
}

func (f *fixture) configure(config protocol.AdminConfig) {
	require.NoError(f.t, f.snapshots.ApplyAdminConfig(f.t.Context(), protocol.Snapshot[protocol.AdminConfig]{Revision: 1, Snapshot: config}))
}

// await returns the object of the App's name once check, if any, holds for it.
func await[T any, P child[T]](t *testing.T, app *appv1.App, check func(*assert.CollectT, P)) (object P) {
	t.Helper()
	clustertest.Eventually(t, func(c *assert.CollectT) {
		object = new(T)
		require.NoError(c, cluster.Get(t.Context(), client.ObjectKeyFromObject(app), object))
		if check != nil {
			check(c, object)
		}
	})
	return object
}

func absent(t *testing.T, app *appv1.App, kind client.Object) bool {
	return apierrors.IsNotFound(cluster.Get(t.Context(), client.ObjectKeyFromObject(app), kind))
}

// awaitVerdict waits until just that condition is true of the App's present spec.
func awaitVerdict(t *testing.T, app *appv1.App, condition, reason, message string) *appv1.App {
	t.Helper()
	return await(t, app, func(c *assert.CollectT, app *appv1.App) {
		require.Equal(c, app.Generation, app.Status.ObservedGeneration)
		require.Len(c, app.Status.Conditions, 3)
		for _, each := range app.Status.Conditions {
			assert.Equal(c, each.Type == condition, each.Status == "True", each.Type)
			assert.Equal(c, app.Generation, each.ObservedGeneration)
		}
		ready := meta.FindStatusCondition(app.Status.Conditions, appv1.ConditionReady)
		assert.Equal(c, reason, ready.Reason)
		assert.Contains(c, ready.Message, message)
	})
}

// rollOut plays Kubernetes' Deployment controller, which this cluster lacks.
func rollOut(t *testing.T, app *appv1.App, available int32, conditions ...appsv1.DeploymentCondition) {
	t.Helper()
	await(t, app, func(c *assert.CollectT, app *appv1.App) {
		assert.Equal(c, app.Generation, app.Status.ObservedGeneration)
	})
	d := await[appsv1.Deployment](t, app, nil)
	cluster.EditStatus(t, d, func() {
		d.Status = appsv1.DeploymentStatus{
			ObservedGeneration: d.Generation, Replicas: *d.Spec.Replicas, UpdatedReplicas: *d.Spec.Replicas,
			ReadyReplicas: available, AvailableReplicas: available, Conditions: conditions,
		}
	})
}
