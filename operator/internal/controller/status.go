package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

const maxMessageBytes = 2048

// appState names the one condition that is true, and why.
type appState struct{ condition, reason, message string }

// record sets all three conditions in status.
func (s appState) record(status *appv1.AppStatus, generation int64) {
	status.ObservedGeneration = generation
	for _, name := range []string{appv1.ConditionReady, appv1.ConditionReconciling, appv1.ConditionStalled} {
		condition := metav1.Condition{Type: name, Status: metav1.ConditionFalse, ObservedGeneration: generation, Reason: s.reason}
		if name == s.condition {
			condition.Status = metav1.ConditionTrue
		}
		if name == s.condition || name == appv1.ConditionReady {
			condition.Message = strings.ToValidUTF8(s.message[:min(len(s.message), maxMessageBytes)], "")
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
}

// stateOfError tells an error that someone must act on from one that a retry may clear.
func stateOfError(err error) appState {
	var write writeError
	switch {
	case errors.Is(err, errNotOwned):
		return appState{appv1.ConditionStalled, "NameConflict", err.Error()}
	case errors.Is(err, errLeftover):
		return appState{appv1.ConditionReconciling, appv1.ReasonProgressing, err.Error()}
	case !errors.As(err, &write):
		return appState{appv1.ConditionReconciling, "Retrying", "cannot reach the API server"}
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return appState{appv1.ConditionStalled, write.kind + "Refused", err.Error()}
	}
	// The error's text may differ at each try, and each new status starts another at once.
	return appState{appv1.ConditionReconciling, "Retrying", "cannot write the " + write.kind + " yet; the operator's log has the cause"}
}

// stateOfRollout goes by the Deployment's status, and by its pods if it is not ready.
func (r *reconciler) stateOfRollout(ctx context.Context, app *appv1.App, deployment *appsv1.Deployment, status *appv1.AppStatus) (appState, error) {
	want, have := *deployment.Spec.Replicas, deployment.Status
	if have.ObservedGeneration < deployment.Generation {
		return appState{appv1.ConditionReconciling, appv1.ReasonProgressing, "waiting for Kubernetes to start the rollout"}, nil
	}
	message := fmt.Sprintf("%d of %d replicas are available", have.AvailableReplicas, want)
	if have.Replicas == want && have.UpdatedReplicas == want && have.AvailableReplicas == want {
		if app.Spec.Expose && status.URL == "" {
			message += "; there is no URL until appbahnctl config set gives the cluster a baseDomain"
		}
		return appState{appv1.ConditionReady, "Available", message}, nil
	}

	var pods corev1.PodList
	if err := r.children.List(ctx, &pods, client.InNamespace(app.Namespace), client.MatchingLabels(podSelector(app))); err != nil {
		return appState{}, err
	}
	result, found := podProblem(pods.Items)
	if !found {
		result = appState{appv1.ConditionReconciling, appv1.ReasonProgressing, fmt.Sprintf("%s, %d up to date", message, have.UpdatedReplicas)}
	}
	return withDeploymentProblem(result, have.Conditions), nil
}

// withDeploymentProblem lets the Deployment's own failure conditions override result.
func withDeploymentProblem(result appState, conditions []appsv1.DeploymentCondition) appState {
	for _, condition := range conditions {
		switch {
		case condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue:
			result.reason, result.message = "ReplicaFailure", condition.Message
		case condition.Type == appsv1.DeploymentProgressing && condition.Reason == "ProgressDeadlineExceeded":
			result.condition = appv1.ConditionStalled
			if result.reason == appv1.ReasonProgressing {
				result.reason = condition.Reason
			}
		}
	}
	return result
}

// trimPod keeps what podProblem reads, since pods outnumber all else in the cache.
func trimPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		Labels: pod.Labels, DeletionTimestamp: pod.DeletionTimestamp,
	}}
	trimmed.Status.Phase = pod.Status.Phase
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			trimmed.Status.Conditions = append(trimmed.Status.Conditions, condition)
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == containerName {
			trimmed.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: c.Name, Image: c.Image, Ready: c.Ready, State: c.State, LastTerminationState: c.LastTerminationState}}
		}
	}
	return trimmed
}

// podProblem explains the first pod that cannot start. Its wording stays the
// same through the kubelet's retries, so that the condition does too.
func podProblem(pods []corev1.Pod) (appState, bool) {
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Reason == corev1.PodReasonUnschedulable {
				return appState{appv1.ConditionReconciling, condition.Reason, condition.Message}, true
			}
		}
		for _, container := range pod.Status.ContainerStatuses {
			if reason, message := containerProblem(container); reason != "" {
				return appState{appv1.ConditionReconciling, reason, message}, true
			}
		}
	}
	return appState{}, false
}

func containerProblem(container corev1.ContainerStatus) (reason, message string) {
	if container.Ready {
		return "", ""
	}
	if waiting := container.State.Waiting; waiting != nil {
		switch waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull":
			return "ImagePullBackOff", "cannot pull the image " + container.Image
		case "InvalidImageName", "CreateContainerConfigError", "CreateContainerError":
			return waiting.Reason, waiting.Message
		}
	}
	if exit := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); exit != nil {
		return "CrashLoopBackOff", fmt.Sprintf("the container exited with code %d (%s)", exit.ExitCode, exit.Reason)
	}
	return "", ""
}
