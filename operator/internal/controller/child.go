package controller

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
	"github.com/appbahn/tunnel/protocol"
)

// Each of these ends a message that names the object which has taken the App's name.
var (
	errNotOwned = errors.New("does not belong to this App; delete it, or give the App another name")
	// errLeftover is for a child of a deleted App that the operator may not hand over.
	errLeftover = errors.New("belonged to the deleted App of this name")
)

// writeError is the API server's answer about one child.
type writeError struct {
	kind string
	err  error
}

func (e writeError) Error() string { return fmt.Sprintf("cannot write the %s: %v", e.kind, e.err) }
func (e writeError) Unwrap() error { return e.err }

type child[T any] interface {
	*T
	client.Object
}

// createOrUpdate reads the App's child of one kind, has mutate set what it should
// hold, and writes it if that differs. It updates and does not apply, since that
// also removes what others have added and cannot merge into an object that
// somebody creates at the same moment.
func createOrUpdate[T any, P child[T]](ctx context.Context, r *reconciler, app *appv1.App, mutate func(P)) (P, error) {
	kind, key := reflect.TypeFor[T]().Name(), client.ObjectKeyFromObject(app)
	object := P(new(T))
	err := r.children.Get(ctx, key, object)
	if apierrors.IsNotFound(err) {
		// The cache holds neither others' objects nor one that lost its label.
		err = r.live.Get(ctx, key, object)
	}
	missing := apierrors.IsNotFound(err)
	if err != nil && !missing {
		return nil, writeError{kind, err}
	}
	if !missing && !belongsTo(object, app) {
		return nil, fmt.Errorf("%s %s exists and %w", kind, app.Name, errNotOwned)
	}

	leftover := !missing && !metav1.IsControlledBy(object, app)
	before := object.DeepCopyObject()
	setOwner(object, app)
	mutate(object)
	switch {
	case missing:
		err = r.writer.Create(ctx, object)
	case !equality.Semantic.DeepEqual(before, object):
		err = r.writer.Update(ctx, object)
	}
	// Under OwnerReferencesPermissionEnforcement, changing an object's owner
	// takes the right to delete it. The garbage collector is about to do that.
	if leftover && apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("waiting for Kubernetes to remove %s %s, which %w", kind, app.Name, errLeftover)
	}
	if err != nil {
		return nil, writeError{kind, err}
	}
	return object, nil
}

// belongsTo reports whether an App of this name controls the object.
// It leaves out the UID, so that an App that is deleted and created
// again need not wait for the garbage collector.
func belongsTo(object client.Object, app *appv1.App) bool {
	owner := metav1.GetControllerOfNoCopy(object)
	return owner != nil && owner.APIVersion == appv1.GroupVersion.String() && owner.Kind == appv1.Kind && owner.Name == app.Name
}

// setOwner gives a child the App's name, labels and controller reference.
func setOwner(object client.Object, app *appv1.App) {
	object.SetNamespace(app.Namespace)
	object.SetName(app.Name)
	object.SetLabels(labels.Merge(object.GetLabels(), childLabels(app)))
	ref := metav1.NewControllerRef(app, appv1.GroupVersion.WithKind(appv1.Kind))
	if present := metav1.GetControllerOfNoCopy(object); present != nil {
		*present = *ref
		return
	}
	object.SetOwnerReferences([]metav1.OwnerReference{*ref})
}

// childLabels returns the labels of an App's children and pods. It takes none of
// the App's own, among which is the one that marks an object as applied through
// the tunnel.
func childLabels(app *appv1.App) map[string]string {
	return map[string]string{appv1.AppLabel: app.Name, "app.kubernetes.io/name": app.Name}
}

func podSelector(app *appv1.App) map[string]string {
	return map[string]string{appv1.AppLabel: app.Name}
}

// classAnnotation tells a class from the admin config apart from the cluster's default.
const classAnnotation = "tunnel.appbahn.eu/ingress-class"

// reconcileIngress writes or removes the App's Ingress, and sets the URL in status.
func (r *reconciler) reconcileIngress(ctx context.Context, app *appv1.App, status *appv1.AppStatus) error {
	config, err := r.configs.AdminConfig(ctx)
	switch {
	case err != nil:
		return err
	case app.Spec.Expose && config == nil:
		// Losing the stored snapshot must not take every site offline.
		return nil
	case !app.Spec.Expose || config.BaseDomain == "":
		status.URL = ""
		return r.removeIngress(ctx, app)
	}
	ingress, err := createOrUpdate(ctx, r, app, func(i *networkingv1.Ingress) { mutateIngress(i, app, *config) })
	if errors.Is(err, errNotOwned) {
		status.URL = ""
	}
	if err != nil {
		return err
	}
	status.URL = "http://" + host(app, *config)
	if config.IngressClassName == "" && ingress.Annotations[classAnnotation] != "" {
		// Kubernetes fills in its default class only on creation, which the deletion sets off.
		return r.deleteIngress(ctx, ingress)
	}
	return nil
}

// host returns the App's public name. It is unique because neither name can hold a
// dot. With a hyphen between them, a-b in namespace c would collide with a in
// namespace b-c.
func host(app *appv1.App, config protocol.AdminConfig) string {
	return app.Name + "." + app.Namespace + "." + config.BaseDomain
}

func mutateIngress(ingress *networkingv1.Ingress, app *appv1.App, config protocol.AdminConfig) {
	class := ingress.Spec.IngressClassName
	if config.IngressClassName != "" {
		class = new(config.IngressClassName)
		metav1.SetMetaDataAnnotation(&ingress.ObjectMeta, classAnnotation, *class)
	}
	everything := networkingv1.HTTPIngressPath{
		Path:     "/",
		PathType: new(networkingv1.PathTypePrefix),
		Backend: networkingv1.IngressBackend{
			Service: &networkingv1.IngressServiceBackend{Name: app.Name, Port: networkingv1.ServiceBackendPort{Name: portName}},
		},
	}
	ingress.Spec = networkingv1.IngressSpec{
		IngressClassName: class,
		Rules: []networkingv1.IngressRule{{
			Host: host(app, config),
			IngressRuleValue: networkingv1.IngressRuleValue{
				HTTP: &networkingv1.HTTPIngressRuleValue{Paths: []networkingv1.HTTPIngressPath{everything}},
			},
		}},
	}
}

// removeIngress deletes the Ingress of the App's name, if it is the App's.
func (r *reconciler) removeIngress(ctx context.Context, app *appv1.App) error {
	var ingress networkingv1.Ingress
	if err := r.children.Get(ctx, client.ObjectKeyFromObject(app), &ingress); err != nil || !belongsTo(&ingress, app) {
		return client.IgnoreNotFound(err)
	}
	return r.deleteIngress(ctx, &ingress)
}

func (r *reconciler) deleteIngress(ctx context.Context, ingress *networkingv1.Ingress) error {
	if err := r.writer.Delete(ctx, ingress, client.Preconditions{UID: &ingress.UID}); client.IgnoreNotFound(err) != nil {
		return writeError{"Ingress", err}
	}
	return nil
}
