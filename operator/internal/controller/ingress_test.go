package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
)

func exposed(spec *appv1.AppSpec) { spec.Expose = true }

func awaitExposed(t *testing.T, app *appv1.App, domain, class string) {
	t.Helper()
	host := app.Name + "." + app.Namespace + "." + domain
	await(t, app, func(c *assert.CollectT, ingress *networkingv1.Ingress) {
		require.Len(c, ingress.Spec.Rules, 1)
		assert.Equal(c, host, ingress.Spec.Rules[0].Host)
		assert.Equal(c, app.Name, ingress.Spec.Rules[0].HTTP.Paths[0].Backend.Service.Name)
		assert.Equal(c, class, ptr.Deref(ingress.Spec.IngressClassName, ""))
	})
	await(t, app, func(c *assert.CollectT, app *appv1.App) { assert.Equal(c, "http://"+host, app.Status.URL) })
}

func (f *fixture) publish(name, domain string) *appv1.App {
	f.t.Helper()
	f.configure(protocol.AdminConfig{BaseDomain: domain})
	app := f.create(name, exposed)
	awaitExposed(f.t, app, domain, "")
	return app
}

func awaitHidden(t *testing.T, app *appv1.App) {
	t.Helper()
	await(t, app, func(c *assert.CollectT, stored *appv1.App) {
		assert.Equal(c, stored.Generation, stored.Status.ObservedGeneration)
		assert.Empty(c, stored.Status.URL)
		assert.True(c, absent(t, app, &networkingv1.Ingress{}))
	})
}

func TestTheAdminConfigMovesEveryExposedApp(t *testing.T) {
	f := start(t)
	web, api, worker := f.create("web", exposed), f.create("api", exposed), f.create("worker", nil)
	rollOut(t, web, 1)
	awaitVerdict(t, web, appv1.ConditionReady, "Available", "no URL until appbahnctl config set")

	for _, config := range []protocol.AdminConfig{
		{BaseDomain: "old.example", IngressClassName: "nginx"},
		{BaseDomain: "new.example", IngressClassName: "traefik"},
		{BaseDomain: "new.example"},
	} {
		f.configure(config)
		awaitExposed(t, web, config.BaseDomain, config.IngressClassName)
		awaitExposed(t, api, config.BaseDomain, config.IngressClassName)
		awaitHidden(t, worker)
	}

	cluster.Edit(t, api, func() { api.Spec.Expose = false })
	awaitHidden(t, api)
	f.configure(protocol.AdminConfig{})
	awaitHidden(t, web)
}

func TestAnAppIsHiddenEvenWhenItsOtherChildrenAreRefused(t *testing.T) {
	f := start(t)
	app := f.publish("web", "apps.example")

	f.stop()
	f.refuseNewServices()
	require.NoError(t, cluster.Delete(t.Context(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "web"}}))
	cluster.Edit(t, app, func() { app.Spec.Expose = false })
	f.run()
	awaitVerdict(t, app, appv1.ConditionStalled, "ServiceRefused", "exceeded quota")
	awaitHidden(t, app)
}

func TestHostsDoNotCollide(t *testing.T) {
	t.Parallel()
	config := protocol.AdminConfig{BaseDomain: "apps.example"}
	require.NotEqual(t, host(clustertest.App("c", "a-b"), config), host(clustertest.App("b-c", "a"), config))
}

func TestLosingTheStoredConfigKeepsSitesUp(t *testing.T) {
	f := start(t)
	app := f.publish("web", "apps.example")

	f.stop()
	require.NoError(t, cluster.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace(f.namespace)))
	cluster.Edit(t, app, func() { app.Spec.Image = "web:2" })
	f.run()
	awaitVerdict(t, app, appv1.ConditionReconciling, appv1.ReasonProgressing, "")
	awaitExposed(t, app, "apps.example", "")
}
