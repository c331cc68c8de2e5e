package controller

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/operator/internal/clustertest"
)

func requireKstatus(t *testing.T, app *appv1.App, want kstatus.Status) {
	t.Helper()
	var stored unstructured.Unstructured
	stored.SetGroupVersionKind(appv1.GroupVersion.WithKind(appv1.Kind))
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKeyFromObject(app), &stored))
	result, err := kstatus.Compute(&stored)
	require.NoError(t, err)
	require.Equal(t, want, result.Status, result.Message)
}

func TestAnAppIsReadyOnlyWhenItsPresentSpecRuns(t *testing.T) {
	t.Parallel()
	f := &fixture{t: t, namespace: cluster.CreateNamespace(t)}
	app := f.create("web", func(spec *appv1.AppSpec) { spec.Replicas = new(int32(2)) })
	requireKstatus(t, app, kstatus.InProgressStatus)

	f.run()
	rollOut(t, app, 1)
	awaitVerdict(t, app, appv1.ConditionReconciling, appv1.ReasonProgressing, "1 of 2 replicas are available")
	requireKstatus(t, app, kstatus.InProgressStatus)

	rollOut(t, app, 2)
	require.EqualValues(t, 2, awaitVerdict(t, app, appv1.ConditionReady, "Available", "2 of 2").Status.AvailableReplicas)
	requireKstatus(t, app, kstatus.CurrentStatus)

	cluster.Edit(t, app, func() { app.Spec.Image = "web:2" })
	requireKstatus(t, app, kstatus.InProgressStatus)
	awaitVerdict(t, app, appv1.ConditionReconciling, appv1.ReasonProgressing, "waiting for Kubernetes")

	// An old pod still serves beside the two new ones.
	d := await[appsv1.Deployment](t, app, nil)
	cluster.EditStatus(t, d, func() { d.Status.ObservedGeneration, d.Status.Replicas = d.Generation, 3 })
	awaitVerdict(t, app, appv1.ConditionReconciling, appv1.ReasonProgressing, "2 up to date")
}

func TestTheDeploymentsProblemIsTheApps(t *testing.T) {
	app := start(t).create("web", nil)
	rollOut(t, app, 0, appsv1.DeploymentCondition{Type: appsv1.DeploymentReplicaFailure, Status: "True", Message: "violates PodSecurity"})
	awaitVerdict(t, app, appv1.ConditionReconciling, "ReplicaFailure", "violates PodSecurity")

	rollOut(t, app, 0, appsv1.DeploymentCondition{Type: appsv1.DeploymentProgressing, Status: "False", Reason: "ProgressDeadlineExceeded"})
	awaitVerdict(t, app, appv1.ConditionStalled, "ProgressDeadlineExceeded", "0 of 1")
	requireKstatus(t, app, kstatus.FailedStatus)
}

func TestAPodsProblemIsTheApps(t *testing.T) {
	f := start(t)
	app, pod := f.create("web", nil), clustertest.Pod(f.namespace, "web-7c9f8d6b5-x2x4z", "web")
	rollOut(t, app, 0)
	require.NoError(t, cluster.Create(t.Context(), pod))
	waiting := func(reason, message string, last *corev1.ContainerStateTerminated) corev1.PodStatus {
		return corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			Name: "app", Image: "web:typo", LastTerminationState: corev1.ContainerState{Terminated: last},
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}},
		}}}
	}
	unschedulable := corev1.PodCondition{Type: corev1.PodScheduled, Status: "False", Reason: "Unschedulable", Message: "Insufficient cpu"}
	for _, step := range []struct {
		status          corev1.PodStatus
		reason, message string
	}{
		{corev1.PodStatus{Conditions: []corev1.PodCondition{unschedulable}}, "Unschedulable", "Insufficient cpu"},
		{waiting("ContainerCreating", "", nil), appv1.ReasonProgressing, "0 of 1"},
		{waiting("ErrImagePull", "", nil), "ImagePullBackOff", "cannot pull the image web:typo"},
		{waiting("CreateContainerConfigError", `secret "database" not found`, nil), "CreateContainerConfigError", `"database" not found`},
		{waiting("CrashLoopBackOff", "", &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}), "CrashLoopBackOff", "code 137 (OOMKilled)"},
	} {
		cluster.EditStatus(t, pod, func() {
			pod.Status.Conditions, pod.Status.ContainerStatuses = step.status.Conditions, step.status.ContainerStatuses
		})
		awaitVerdict(t, app, appv1.ConditionReconciling, step.reason, step.message)
	}
}

func (f *fixture) refuseNewServices() {
	t := f.t
	none := corev1.ResourceList{corev1.ResourceServices: {}}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "no-services"}, Spec: corev1.ResourceQuotaSpec{Hard: none}}
	require.NoError(t, cluster.Create(t.Context(), quota))
	cluster.EditStatus(t, quota, func() { quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none} })
	probe := &corev1.Service{ObjectMeta: quota.ObjectMeta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	probe.ResourceVersion = ""
	clustertest.Eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, cluster.Create(t.Context(), probe.DeepCopy(), client.DryRunAll), "exceeded quota")
	})
}

func TestARefusedChildStallsTheApp(t *testing.T) {
	f := start(t)
	f.refuseNewServices()
	awaitVerdict(t, f.create("web", nil), appv1.ConditionStalled, "ServiceRefused", "exceeded quota: no-services")
}
