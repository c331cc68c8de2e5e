package controller

import (
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/operator/internal/snapshot"
	"github.com/appbahn/tunnel/protocol"
)

// startWithShippedRights runs the controller with the ClusterRole that every install has.
func startWithShippedRights(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, namespace: cluster.CreateNamespace(t)}
	manifests, err := os.ReadFile("../../../deploy/base/operator/rbac.yaml")
	require.NoError(t, err)
	name := metav1.ObjectMeta{Name: f.namespace}
	for document := range strings.SplitSeq(string(manifests), "\n---\n") {
		var role rbacv1.ClusterRole
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		if role.Kind == "ClusterRole" && role.Name == "appbahn-operator" {
			require.NoError(t, cluster.Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: name, Rules: role.Rules}))
		}
	}
	require.NoError(t, cluster.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: name,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name.Name}},
	}))
	f.snapshots = snapshot.NewStore(cluster, f.namespace, slog.New(slog.DiscardHandler))
	cluster.StartManager(t, cluster.As(name.Name), func(mgr manager.Manager) error {
		return Add(mgr, f.snapshots, clustertest.Only(f.namespace))
	})
	return f
}

func TestAnAppCreatedAgainWaitsForWhatItMayNotInherit(t *testing.T) {
	f := startWithShippedRights(t)
	f.configure(protocol.AdminConfig{BaseDomain: "apps.example"})
	expose := func(spec *appv1.AppSpec) { spec.Expose = true }
	first := f.create("web", expose)
	await[networkingv1.Ingress](t, first, nil)
	require.NoError(t, cluster.Delete(t.Context(), first))
	second := f.create("web", expose)

	// This cluster has no garbage collector, so the test plays it.
	collect := func(kind string, leftover client.Object) {
		app := await(t, second, func(c *assert.CollectT, app *appv1.App) {
			require.NotEmpty(c, app.Status.Conditions)
			require.Contains(c, app.Status.Conditions[0].Message, kind)
		})
		require.Equal(t, appv1.ReasonProgressing, app.Status.Conditions[0].Reason, app.Status.Conditions[0].Message)
		awaitVerdict(t, second, appv1.ConditionReconciling, appv1.ReasonProgressing, "waiting for Kubernetes to remove "+kind+" web")
		require.NoError(t, cluster.Delete(t.Context(), leftover))
	}
	collect("Deployment", await[appsv1.Deployment](t, first, nil))
	collect("Service", await[corev1.Service](t, first, nil))

	await(t, second, func(c *assert.CollectT, ingress *networkingv1.Ingress) {
		assert.True(c, metav1.IsControlledBy(ingress, second))
	})
	rollOut(t, second, 1)
	awaitVerdict(t, second, appv1.ConditionReady, "Available", "")
}
