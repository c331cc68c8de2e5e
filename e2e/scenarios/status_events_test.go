package scenarios

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestThePlatformShowsWhyAnAppIsNotReady(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t)
	cluster := harness.SharedKube(t).NewCluster(t, "edge")
	platform.Connect(cluster)
	platform.Apply(cluster.Name, harness.App(cluster.Namespace, "web", 2))

	deployment := reportAvailableReplicas(t, cluster, "web", 0)
	startPodWithoutItsImage(t, cluster, deployment, "web-7c9f8d6b5-x2x4z")
	startPodWithoutItsImage(t, cluster, deployment, "web-7c9f8d6b5-b4n9q")
	harness.Eventually(t, func(c *assert.CollectT) {
		description := platform.Ctl("describe", "app", "web", "-n", cluster.Namespace).Stdout
		assert.Regexp(c, `Ready +False +ImagePullBackOff .* cannot pull the image registry.example/web:1`, description)
		assert.Regexp(c, `Warning +Failed .* manifest unknown`, description)
	}, "describe names the cause")

	reportAvailableReplicas(t, cluster, "web", 2)
	harness.Eventually(t, func(c *assert.CollectT) {
		events, err := platform.Admin.ListEvents(t.Context(), cluster.Name, admin.ObjectFilter{}, admin.Page{})
		require.NoError(c, err)
		var rows []string
		for _, event := range events.Items {
			rows = append(rows, fmt.Sprintf("%s %s %s %d", event.Object.Name, event.Severity, event.Reason, event.Count))
		}
		assert.Subset(c, rows, []string{"web Warning ImagePullBackOff 1", "web Warning Failed 1", "web Normal Available 1"})
	}, "two pods with one problem make one event")
	require.Contains(t, platform.Ctl("events", "app", "web").OK(), "2 of 2 replicas are available")
}

// reportAvailableReplicas plays the Deployment controller.
func reportAvailableReplicas(t *testing.T, cluster *harness.Cluster, name string, available int32) *appsv1.Deployment {
	d := &appsv1.Deployment{}
	harness.Eventually(t, func(c *assert.CollectT) {
		require.NoError(c, cluster.Kube.Client.Get(t.Context(), client.ObjectKey{Namespace: cluster.Namespace, Name: name}, d))
		d.Status = appsv1.DeploymentStatus{
			ObservedGeneration: d.Generation, Replicas: *d.Spec.Replicas, UpdatedReplicas: *d.Spec.Replicas,
			ReadyReplicas: available, AvailableReplicas: available,
		}
		require.NoError(c, cluster.Kube.Client.Status().Update(t.Context(), d))
	}, "the App's Deployment")
	return d
}

// startPodWithoutItsImage plays the ReplicaSet controller and the kubelet.
func startPodWithoutItsImage(t *testing.T, cluster *harness.Cluster, deployment *appsv1.Deployment, name string) {
	kube, template := cluster.Kube.Client, deployment.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name, Labels: template.Labels}, Spec: template.Spec}
	require.NoError(t, kube.Create(t.Context(), pod))
	container := pod.Spec.Containers[0]
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: container.Name, Image: container.Image, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}},
	}}
	require.NoError(t, kube.Status().Update(t.Context(), pod))
	require.NoError(t, kube.Create(t.Context(), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, GenerateName: pod.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: "Failed", Message: "Failed to pull image: manifest unknown", LastTimestamp: metav1.Now(),
	}))
}
