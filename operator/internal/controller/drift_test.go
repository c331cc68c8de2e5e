package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

func TestEditsOfTheDeploymentAreUndone(t *testing.T) {
	app := start(t).create("web", everyField)
	original := await[appsv1.Deployment](t, app, nil)
	for _, edit := range []func(*appsv1.Deployment){
		func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(9)) },
		func(d *appsv1.Deployment) { d.Spec.Paused = true },
		func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Command = []string{"sleep"} },
		func(d *appsv1.Deployment) {
			d.Spec.Template.Spec.Containers = append(d.Spec.Template.Spec.Containers, corev1.Container{Name: "extra", Image: "extra"})
		},
		func(d *appsv1.Deployment) { d.Labels = nil },
	} {
		edited := await[appsv1.Deployment](t, app, nil)
		cluster.Edit(t, edited, func() { edit(edited) })
		await(t, app, func(c *assert.CollectT, d *appsv1.Deployment) {
			assert.Equal(c, original.Spec, d.Spec)
			assert.Equal(c, original.Labels, d.Labels)
		})
	}
}

func TestARolloutRestartIsKept(t *testing.T) {
	app := start(t).create("web", nil)
	d := await[appsv1.Deployment](t, app, nil)
	cluster.Edit(t, d, func() { d.Spec.Template.Annotations = map[string]string{restartAnnotation: "noon", "other": "drift"} })
	await(t, app, func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Equal(c, map[string]string{restartAnnotation: "noon"}, d.Spec.Template.Annotations)
	})
}

func TestEditsOfTheServiceAreUndone(t *testing.T) {
	app := start(t).create("web", nil)
	service := await[corev1.Service](t, app, nil)
	original := service.Spec.DeepCopy()
	cluster.Edit(t, service, func() {
		service.Spec.Type, service.Spec.Selector = corev1.ServiceTypeLoadBalancer, map[string]string{"other": "pods"}
	})
	await(t, app, func(c *assert.CollectT, s *corev1.Service) { assert.Equal(c, *original, s.Spec) })
}

func TestDeletedChildrenComeBack(t *testing.T) {
	f := start(t)
	f.configure(protocol.AdminConfig{BaseDomain: "apps.example"})
	app := f.create("web", everyField)
	requireComesBack[appsv1.Deployment](t, app)
	requireComesBack[corev1.Service](t, app)
	requireComesBack[networkingv1.Ingress](t, app)
}

func requireComesBack[T any, P child[T]](t *testing.T, app *appv1.App) {
	var first client.Object = await[T, P](t, app, nil)
	require.NoError(t, cluster.Delete(t.Context(), first))
	require.NotEqual(t, first.GetUID(), await[T, P](t, app, nil).GetUID())
}
