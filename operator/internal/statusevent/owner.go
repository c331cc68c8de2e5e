package statusevent

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

const (
	rememberedOwners = 4096
	// maxOwners is the length of the longest chain: from a pod by its Job to a CronJob.
	maxOwners = 2
)

// workloadKinds are those whose pods are followed.
func workloadKinds() []schema.GroupVersionKind {
	return []schema.GroupVersionKind{
		{Group: "apps", Version: "v1", Kind: "Deployment"}, {Group: "apps", Version: "v1", Kind: "StatefulSet"},
		{Group: "apps", Version: "v1", Kind: "DaemonSet"}, {Group: "apps", Version: "v1", Kind: "ReplicaSet"},
		{Group: "batch", Version: "v1", Kind: "Job"}, {Group: "batch", Version: "v1", Kind: "CronJob"},
		{Version: "v1", Kind: "Pod"},
	}
}

// owners leads from a pod, a ReplicaSet or a Job to the managed workload that it is a part of.
type owners struct {
	lastSeen func(protocol.ObjectRef) metav1.ObjectMeta
	live     client.Reader
	// controllers holds the *metav1.OwnerReference, or nil, of each object that was read.
	controllers *lru.Cache
}

// subjectOf returns what an event is about. It does not trust
// the apiVersion of a built-in kind, which some controllers leave out.
func subjectOf(involved corev1.ObjectReference) protocol.ObjectRef {
	subject := protocol.ObjectRef{
		APIVersion: involved.APIVersion, Kind: involved.Kind, Namespace: involved.Namespace, Name: involved.Name, UID: string(involved.UID),
	}
	for _, kind := range workloadKinds() {
		if kind.Kind == subject.Kind && subject.Group() == "" {
			subject.APIVersion = kind.GroupVersion().String()
		}
	}
	subject.APIVersion = cmp.Or(subject.APIVersion, "v1")
	return subject
}

// findManaged returns a managed object with its UID. The reference may have none.
func (o *owners) findManaged(ref protocol.ObjectRef) (protocol.ObjectRef, bool) {
	uid := string(o.lastSeen(ref).UID)
	found := uid != "" && (ref.UID == "" || ref.UID == uid)
	ref.UID = uid
	return ref, found
}

// managedOwner returns the subject if that is managed, or else its nearest owner that is.
func (o *owners) managedOwner(ctx context.Context, subject protocol.ObjectRef) (owner protocol.ObjectRef, found bool, err error) {
	for steps := 0; ; steps++ {
		if owner, found := o.findManaged(subject); found {
			return owner, true, nil
		}
		if steps == maxOwners || !o.mayHaveManagedOwner(subject) {
			return owner, false, nil
		}
		controller, err := o.controllerOf(ctx, subject)
		if controller == nil {
			return owner, false, err
		}
		subject = protocol.ObjectRef{
			APIVersion: controller.APIVersion, Kind: controller.Kind, Namespace: subject.Namespace, Name: controller.Name, UID: string(controller.UID),
		}
	}
}

// mayHaveManagedOwner rules out most objects at no cost to the API server: a
// workload's parts have its name, a hyphen and more.
func (o *owners) mayHaveManagedOwner(part protocol.ObjectRef) bool {
	if !slices.Contains([]string{"v1 Pod", "apps/v1 ReplicaSet", "batch/v1 Job"}, part.APIVersion+" "+part.Kind) {
		return false
	}
	if len(part.Name) > maxNamePrefix { // The owner's name may have been cut.
		return true
	}
	for end, letter := range part.Name {
		if letter == '-' && slices.ContainsFunc(workloadKinds(), func(kind schema.GroupVersionKind) bool {
			_, found := o.findManaged(protocol.ObjectRef{
				APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: part.Namespace, Name: part.Name[:end],
			})
			return found
		}) {
			return true
		}
	}
	return false
}

// controllerOf returns nil for an object that has no controller, or is gone.
func (o *owners) controllerOf(ctx context.Context, part protocol.ObjectRef) (*metav1.OwnerReference, error) {
	if controller, known := o.controllers.Get(part); known {
		return controller.(*metav1.OwnerReference), nil
	}
	var object metav1.PartialObjectMetadata
	object.SetGroupVersionKind(schema.FromAPIVersionAndKind(part.APIVersion, part.Kind))
	err := o.live.Get(ctx, client.ObjectKey{Namespace: part.Namespace, Name: part.Name}, &object)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	controller := metav1.GetControllerOf(&object)
	if part.UID == "" { // The name may pass to another object, so there is nothing to remember.
		return controller, nil
	}
	if part.UID != string(object.UID) {
		controller = nil
	}
	o.controllers.Add(part, controller)
	return controller, nil
}

const (
	// maxNamePrefix is how much of an owner's name survives in its pods' names.
	maxNamePrefix   = 58
	maxMessageBytes = 2048
)

// probedAddress is the pod's own address in a failed probe's message.
var probedAddress = regexp.MustCompile(`probe failed: dial tcp (\[[0-9a-f:]+\]|[0-9.]+):`)

// appOf returns the App that an object is a part of. It returns nil for
// an object that is gone, or no part of an App.
func (w *warnings) appOf(ctx context.Context, subject corev1.ObjectReference) (*appv1.App, error) {
	kind, known := kindOf(subject)
	if !known {
		return nil, nil
	}
	var apps appv1.AppList
	if err := w.apps.List(ctx, &apps, client.InNamespace(subject.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	// The name alone rules out most warnings, at no cost to the API server.
	candidates := slices.DeleteFunc(apps.Items, func(app appv1.App) bool { return !strings.HasPrefix(subject.Name, namePrefix(&app)) })
	if len(candidates) == 0 {
		return nil, nil
	}
	var object metav1.PartialObjectMetadata
	object.SetGroupVersionKind(kind)
	err := w.live.Get(ctx, client.ObjectKey{Namespace: subject.Namespace, Name: subject.Name}, &object)
	if err != nil || subject.UID != "" && subject.UID != object.UID {
		return nil, client.IgnoreNotFound(err)
	}
	for _, app := range candidates {
		if app.UID == object.UID || app.Name == object.Labels[appv1.AppLabel] {
			return &app, nil
		}
	}
	return nil, nil
}

// kindOf returns the kind of an App or of one of its parts. It does not trust
// the reference's apiVersion, which some controllers leave out.
func kindOf(subject corev1.ObjectReference) (schema.GroupVersionKind, bool) {
	switch subject.Kind {
	case "Pod", "Service":
		return corev1.SchemeGroupVersion.WithKind(subject.Kind), true
	case "Deployment", "ReplicaSet":
		return appsv1.SchemeGroupVersion.WithKind(subject.Kind), true
	case "Ingress":
		return networkingv1.SchemeGroupVersion.WithKind(subject.Kind), true
	case appv1.Kind:
		return appv1.GroupVersion.WithKind(subject.Kind), true
	}
	return schema.GroupVersionKind{}, false
}

func namePrefix(app *appv1.App) string { return app.Name[:min(len(app.Name), maxNamePrefix)] }

// messageOf words a message about subject as one about its owner. It leaves out
// which pod it was, so that fifty replicas with one problem make one event.
func messageOf(message string, subject, owner protocol.ObjectRef) string {
	message = strings.TrimPrefix(message, "(combined from similar events): ")
	if subject.Kind == "Pod" {
		message = probedAddress.ReplaceAllLiteralString(message, "probe failed: port ")
	}
	// A generated name ends at random, and may have a template's hash, a Job's time or an index before that.
	const random = "[bcdfghjklmnpqrstvwxz2456789]"
	podName := regexp.QuoteMeta(owner.Name) + "(-" + random + "{5,10}|(-[0-9]+){1,2})?-" + random + `{5}\b`
	if subject.Kind == "Pod" {
		podName = regexp.QuoteMeta(subject.Name)
	}
	// The kubelet writes a pod as name_namespace(uid).
	if pod, err := regexp.Compile(`\b` + podName + `(_[-a-z0-9]+\([-0-9a-f]+\))?`); err == nil && owner.Kind != "Pod" {
		message = pod.ReplaceAllLiteralString(message, owner.Name+"-*")
	}
	if subject.Kind != owner.Kind {
		message = subject.Kind + ": " + message
	}
	return strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "")
}
