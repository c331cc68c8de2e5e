package controller

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

// slimPod keeps what podTrouble reads, since pods outnumber all else in the cache.
func slimPod(pod *corev1.Pod) *corev1.Pod {
	slim := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		Labels: pod.Labels, DeletionTimestamp: pod.DeletionTimestamp,
	}}
	slim.Status.Phase = pod.Status.Phase
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			slim.Status.Conditions = append(slim.Status.Conditions, condition)
		}
	}
	for _, c := range pod.Status.ContainerStatuses {
		if c.Name == containerName {
			slim.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: c.Name, Image: c.Image, Ready: c.Ready, State: c.State, LastTerminationState: c.LastTerminationState}}
		}
	}
	return slim
}

// podTrouble explains the first pod that cannot start. Its wording stays the
// same through the kubelet's retries, so that the condition does too.
func podTrouble(pods []corev1.Pod) (verdict, bool) {
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Reason == corev1.PodReasonUnschedulable {
				return verdict{appv1.ConditionReconciling, condition.Reason, condition.Message}, true
			}
		}
		for _, container := range pod.Status.ContainerStatuses {
			if reason, message := containerTrouble(container); reason != "" {
				return verdict{appv1.ConditionReconciling, reason, message}, true
			}
		}
	}
	return verdict{}, false
}

func containerTrouble(container corev1.ContainerStatus) (reason, message string) {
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
