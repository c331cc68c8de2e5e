package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
)

func everyField(spec *appv1.AppSpec) {
	spec.Replicas, spec.Port, spec.Expose = new(int32(3)), 3000, true
	spec.CPU, spec.Memory = new(resource.MustParse("250m")), new(resource.MustParse("64Mi"))
	spec.Env = []appv1.EnvVar{
		{Name: "MODE", Value: "live"},
		{Name: "PASSWORD", ValueFrom: &appv1.EnvVarSource{SecretKeyRef: &appv1.KeyRef{Name: "database", Key: "password"}}},
		{Name: "THEME", ValueFrom: &appv1.EnvVarSource{ConfigMapKeyRef: &appv1.KeyRef{Name: "look", Key: "theme"}}},
	}
}

func TestAnAppBecomesADeploymentAndAService(t *testing.T) {
	f := start(t)
	app := clustertest.App(f.namespace, "web")
	app.Labels = map[string]string{"tunnel.appbahn.eu/managed": "true"}
	everyField(&app.Spec)
	require.NoError(t, cluster.Create(t.Context(), app))

	deployment, service := await[appsv1.Deployment](t, app, nil), await[corev1.Service](t, app, nil)
	for _, child := range []client.Object{deployment, service} {
		require.True(t, metav1.IsControlledBy(child, app))
		require.NotContains(t, child.GetLabels(), "tunnel.appbahn.eu/managed")
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	require.EqualValues(t, 3, *deployment.Spec.Replicas)
	require.Equal(t, app.Spec.Image, container.Image)
	require.Equal(t, "250m", container.Resources.Limits.Cpu().String())
	require.Equal(t, "64Mi", container.Resources.Requests.Memory().String())
	require.Equal(t, "live", container.Env[0].Value)
	require.Equal(t, "password", container.Env[1].ValueFrom.SecretKeyRef.Key)
	require.Equal(t, "look", container.Env[2].ValueFrom.ConfigMapKeyRef.Name)
	require.EqualValues(t, 3000, container.Ports[0].ContainerPort)
	require.Equal(t, container.Ports[0].Name, container.ReadinessProbe.TCPSocket.Port.StrVal)
	require.EqualValues(t, 3000, service.Spec.Ports[0].Port)
	require.Equal(t, container.Ports[0].Name, service.Spec.Ports[0].TargetPort.StrVal)
	require.Subset(t, deployment.Spec.Template.Labels, service.Spec.Selector)

	cluster.Edit(t, app, func() { app.Spec = appv1.AppSpec{Image: "worker:2"} })
	await(t, app, func(c *assert.CollectT, d *appsv1.Deployment) {
		container := d.Spec.Template.Spec.Containers[0]
		assert.Equal(c, "worker:2", container.Image)
		assert.EqualValues(c, 1, *d.Spec.Replicas)
		assert.Empty(c, container.Env)
		assert.Empty(c, container.Resources.Limits)
		assert.Nil(c, container.ReadinessProbe)
	})
	await(t, app, func(c *assert.CollectT, s *corev1.Service) { assert.EqualValues(c, 8080, s.Spec.Ports[0].Port) })
}

func TestScalingAnAppScalesItsDeployment(t *testing.T) {
	app := start(t).create("web", nil)
	scale := &autoscalingv1.Scale{}
	clustertest.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, cluster.SubResource("scale").Get(t.Context(), app, scale))
		require.Equal(c, "tunnel.appbahn.eu/app=web", scale.Status.Selector)
		scale.Spec.Replicas = 4
		require.NoError(c, cluster.SubResource("scale").Update(t.Context(), app, client.WithSubResourceBody(scale)))
	})
	await(t, app, func(c *assert.CollectT, d *appsv1.Deployment) { assert.EqualValues(c, 4, *d.Spec.Replicas) })
}

func TestChildrenInOrderNeedNoWrite(t *testing.T) {
	f := start(t)
	config := protocol.AdminConfig{BaseDomain: "apps.example", IngressClassName: "edge"}
	f.configure(config)
	app := f.create("web", everyField)
	requireUnchanged(t, app, func(d *appsv1.Deployment) { mutateDeployment(d, app) })
	requireUnchanged(t, app, func(s *corev1.Service) { mutateService(s, app) })
	requireUnchanged(t, app, func(i *networkingv1.Ingress) { mutateIngress(i, app, config) })
}

func requireUnchanged[T any, P child[T]](t *testing.T, app *appv1.App, shape func(P)) {
	stored := await[T, P](t, app, nil)
	shaped := stored.DeepCopyObject().(P)
	setOwner(shaped, app)
	shape(shaped)
	require.True(t, equality.Semantic.DeepEqual(stored, shaped), "stored %v\nshaped %v", stored, shaped)
}

func TestThePullPolicyIsKubernetesDefault(t *testing.T) {
	t.Parallel()
	const digest = "@sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae"
	for _, image := range []string{"web", "web:1", "web:latest", "host:5000/web", "host:5000/web:1", "web" + digest, "web:latest" + digest} {
		pod := clustertest.Pod("default", "web", "")
		pod.Spec.Containers[0].Image = image
		require.NoError(t, cluster.Create(t.Context(), pod, client.DryRunAll))
		require.Equal(t, pod.Spec.Containers[0].ImagePullPolicy, pullPolicy(image), image)
	}
}
