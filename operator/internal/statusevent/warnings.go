package statusevent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/protocol"
)

const (
	rememberedWarnings = 4096
	// repeatAfter lets the platform see that a problem lasts.
	repeatAfter = 5 * time.Minute
)

// warnings turns Kubernetes' warning events and failing pods into reports on the
// App or the managed workload that they are a part of.
type warnings struct {
	allowed func(namespace string) bool
	report  func(protocol.StatusEvent)
	// apps reads from a cache, and live from the API server.
	apps, live client.Reader
	owners     *owners
	// reported holds when each recent warning was last reported.
	reported *lru.Cache
}

// handleEvent reports a warning event against its owner, if it has one.
func (w *warnings) handleEvent(ctx context.Context, event *corev1.Event) error {
	subject := subjectOf(event.InvolvedObject)
	// Whoever may write events in one namespace must not speak for another,
	// and a warning about a Secret may quote it.
	if event.Namespace != subject.Namespace || !w.allowed(event.Namespace) || subject.IsSecret() {
		return nil
	}
	app, err := w.appOf(ctx, event.InvolvedObject)
	if err != nil {
		return err
	}
	var owner protocol.ObjectRef
	found := app != nil
	if found {
		owner = refOf(app)
	} else {
		owner, found, err = w.owners.managedOwner(ctx, subject)
	}
	// Only the Job itself says how it ended.
	if found && !slices.Contains([]string{protocol.ReasonJobFailed, protocol.ReasonJobDeleted}, event.Reason) {
		w.reportOnce(owner, event.Reason, messageOf(event.Message, subject, owner), lastOccurrence(event))
	}
	return err
}

// reportOnce leaves out a warning that was reported a moment ago. With no time, it is dated now.
func (w *warnings) reportOnce(owner protocol.ObjectRef, reason, message string, at time.Time) {
	seen := at
	if at.IsZero() {
		seen = time.Now()
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s %q %q", owner.UID, reason, message))
	if last, known := w.reported.Get(key); known && seen.Sub(last.(time.Time)) < repeatAfter {
		return
	}
	w.reported.Add(key, seen)
	w.report(protocol.StatusEvent{Object: owner, Severity: protocol.SeverityWarning, Reason: reason, Message: message, Time: at})
}

// lastOccurrence returns when an event last happened. It covers both
// of Kubernetes' event APIs, which fill different fields.
func lastOccurrence(event *corev1.Event) time.Time {
	times := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// handlePod reports what a pod's status says has gone wrong. Kubernetes has
// no event for some of that, such as an exit code or a kill for lack of memory.
func (w *warnings) handlePod(ctx context.Context, pod *corev1.Pod) error {
	failures := failuresOf(pod)
	if len(failures) == 0 || !w.allowed(pod.Namespace) {
		return nil
	}
	subject := protocol.ObjectRef{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)}
	w.owners.controllers.Add(subject, metav1.GetControllerOf(pod))
	owner, found, err := w.owners.managedOwner(ctx, subject)
	if !found {
		return err
	}
	for _, failure := range failures {
		w.reportOnce(owner, failure.reason, messageOf(failure.message, subject, owner), failure.at)
	}
	return nil
}

// failure is one thing that is wrong with a pod. It is worded alike
// for every replica, and through the kubelet's retries.
type failure struct {
	reason, message string
	// at is zero for a state that lasts.
	at time.Time
}

func failuresOf(pod *corev1.Pod) []failure {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded {
		return nil
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" { // as when it is evicted
		return []failure{{reason: pod.Status.Reason, message: cmp.Or(pod.Status.Message, "the pod has failed")}}
	}
	var failures []failure
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			failures = append(failures, failure{reason: condition.Reason, message: condition.Message})
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		failures = append(failures, containerFailures(container)...)
	}
	return failures
}

// containerFailures returns what is wrong with one container. It leaves out the
// termination message, which may be the container's log.
func containerFailures(container corev1.ContainerStatus) (failures []failure) {
	exit := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
	// A container is soon ready again after it ran out of memory, and that must not hide it.
	if exit != nil && exit.ExitCode != 0 && (!container.Ready || exit.Reason == "OOMKilled") {
		failures = append(failures, failure{
			reason: cmp.Or(exit.Reason, "Error"), at: exit.FinishedAt.Time,
			message: fmt.Sprintf("the container %s exited with code %d", container.Name, exit.ExitCode),
		})
	}
	waiting := container.State.Waiting
	if waiting == nil {
		return failures
	}
	switch waiting.Reason {
	case "", "ContainerCreating", "PodInitializing":
		return failures
	case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull":
		return append(failures, failure{reason: "ImagePullBackOff", message: "cannot pull the image " + container.Image})
	case "CrashLoopBackOff":
		message := "the container " + container.Name + " keeps exiting"
		if exit != nil {
			message += fmt.Sprintf(", last with code %d (%s)", exit.ExitCode, exit.Reason)
		}
		return append(failures, failure{reason: waiting.Reason, message: message})
	}
	return append(failures, failure{reason: waiting.Reason, message: "the container " + container.Name + " cannot start: " + waiting.Message})
}
