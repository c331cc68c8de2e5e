package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
)

func TestAnObjectOfTheSameNameIsLeftAlone(t *testing.T) {
	f := start(t)
	f.configure(protocol.AdminConfig{BaseDomain: "apps.example"})
	// Even with the App's label, it is not the App's.
	theirs := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "web", Labels: map[string]string{appv1.AppLabel: "web"}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 5432}}},
	}
	require.NoError(t, cluster.Create(t.Context(), theirs))
	app := f.create("web", everyField)

	awaitVerdict(t, app, appv1.ConditionStalled, "NameConflict", "Service web exists and does not belong to this App")
	require.Equal(t, theirs.ResourceVersion, await[corev1.Service](t, app, nil).ResourceVersion)
	require.True(t, absent(t, app, &networkingv1.Ingress{}), "their Service is not published")

	require.NoError(t, cluster.Delete(t.Context(), theirs))
	awaitVerdict(t, app, appv1.ConditionReconciling, appv1.ReasonProgressing, "")
}

func TestAnAppGoesOnOnceAnUnwatchedObstacleIsGone(t *testing.T) {
	f := start(t)
	theirs := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "web"}}
	mutateDeployment(theirs, clustertest.App(f.namespace, "other"))
	require.NoError(t, cluster.Create(t.Context(), theirs))
	app := f.create("web", nil)
	awaitVerdict(t, app, appv1.ConditionStalled, "NameConflict", "Deployment web")

	require.NoError(t, cluster.Delete(t.Context(), theirs, client.Preconditions{ResourceVersion: &theirs.ResourceVersion}))
	awaitVerdict(t, app, appv1.ConditionReconciling, appv1.ReasonProgressing, "")
}

func TestAnAppCreatedAgainInheritsWhatWasNotYetCollected(t *testing.T) {
	f := start(t)
	first := f.create("web", nil)
	await[corev1.Service](t, first, nil)
	require.NoError(t, cluster.Delete(t.Context(), first))

	second := f.create("web", nil)
	await(t, second, func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.True(c, metav1.IsControlledBy(d, second))
		assert.Len(c, d.OwnerReferences, 1)
	})
}

func TestAppsInOtherNamespacesAreNotRun(t *testing.T) {
	f := start(t)
	foreign := clustertest.App(cluster.CreateNamespace(t), "web")
	require.NoError(t, cluster.Create(t.Context(), foreign))
	awaitVerdict(t, f.create("later", nil), appv1.ConditionReconciling, appv1.ReasonProgressing, "")

	require.EqualValues(t, -1, await[appv1.App](t, foreign, nil).Status.ObservedGeneration)
	require.True(t, absent(t, foreign, &appsv1.Deployment{}))
}

func TestOnlyWhatAppsOwnIsCached(t *testing.T) {
	t.Parallel()
	namespace := cluster.CreateNamespace(t)
	require.NoError(t, cluster.Create(t.Context(), clustertest.Pod(namespace, "ours", "web")))
	require.NoError(t, cluster.Create(t.Context(), clustertest.Pod(namespace, "theirs", "")))
	var children cache.Cache
	cluster.StartManager(t, cluster.Config, func(mgr manager.Manager) (err error) {
		children, err = newChildCache(mgr)
		require.NoError(t, err)
		return mgr.Add(children)
	})
	clustertest.Eventually(t, func(c *assert.CollectT) {
		var pods corev1.PodList
		require.NoError(c, children.List(t.Context(), &pods, client.InNamespace(namespace)))
		require.Len(c, pods.Items, 1)
		assert.Equal(c, "ours", pods.Items[0].Name)
		assert.Zero(c, pods.Items[0].Spec)
	})
}
