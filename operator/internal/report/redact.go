package report

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/appbahn/tunnel/operator/internal/scope"
)

// DropCopies removes the annotations in which kubectl, kapp and Fleet keep a
// copy of the whole object, and so of a Secret's data.
func DropCopies(object *unstructured.Unstructured) {
	annotations := object.GetAnnotations()
	for _, name := range []string{corev1.LastAppliedConfigAnnotation, "kapp.k14s.io/original", "objectset.rio.cattle.io/applied"} {
		delete(annotations, name)
	}
	if len(annotations) == 0 {
		annotations = nil
	}
	object.SetAnnotations(annotations)
}

// redact leaves what may be kept in memory and sent.
func redact(kind schema.GroupKind, object *unstructured.Unstructured) {
	object.SetManagedFields(nil)
	if scope.IsSecret(kind) {
		delete(object.Object, "data")
		DropCopies(object)
	}
}
