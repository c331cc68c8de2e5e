package controller

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	appv1 "github.com/appbahn/tunnel/operator/api/v1"
)

// notOwnedError means that an App's name is taken by an object it does not own.
type notOwnedError struct{ kind, name string }

func (e notOwnedError) Error() string {
	return fmt.Sprintf("%s %s exists and does not belong to this App; delete it, or give the App another name", e.kind, e.name)
}

// leftoverError means that the App's name is taken by a child of a deleted App
// of that name, which the operator may not hand over.
type leftoverError struct{ kind, name string }

func (e leftoverError) Error() string {
	return fmt.Sprintf("waiting for Kubernetes to remove %s %s, which belonged to the deleted App of this name", e.kind, e.name)
}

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

// createOrUpdate reads the App's child of one kind, has mutate set what it
// should hold, and writes it if that differs. It
// updates and does not apply, since that also removes what others have added
// and cannot merge into an object that somebody creates at the same moment.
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
		return nil, notOwnedError{kind, app.Name}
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
		return nil, leftoverError{kind, app.Name}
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
	ours := metav1.NewControllerRef(app, appv1.GroupVersion.WithKind(appv1.Kind))
	if present := metav1.GetControllerOfNoCopy(object); present != nil {
		*present = *ours
		return
	}
	object.SetOwnerReferences([]metav1.OwnerReference{*ours})
}

// childLabels returns the labels of an App's children and pods.
// It takes none of the App's own, among which is the one that marks
// an object as applied through the tunnel.
func childLabels(app *appv1.App) map[string]string {
	return map[string]string{appv1.AppLabel: app.Name, "app.kubernetes.io/name": app.Name}
}

func podSelector(app *appv1.App) map[string]string {
	return map[string]string{appv1.AppLabel: app.Name}
}
