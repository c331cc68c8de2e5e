package apply

import (
	"context"
	"errors"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// checkEstablished returns nil once objects of the CRD's kind can be applied.
func (a *Applier) checkEstablished(ctx context.Context, try try, t *target) error {
	live, err := a.config.Objects.Resource(t.kind.GroupVersion().WithResource("customresourcedefinitions")).Get(ctx, t.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	crd, err := readCRD(live)
	if err != nil {
		return err
	}
	for _, condition := range crd.Status.Conditions {
		if condition.Type == apiextensionsv1.NamesAccepted && condition.Status == apiextensionsv1.ConditionFalse && try.round >= unknownKindRounds {
			return tunnel.Fail(protocol.AckConflict, fmt.Errorf("its names were not accepted: %s", condition.Message))
		}
	}
	kinds, err := try.discover()
	if err != nil {
		return passing(err)
	}
	for _, kind := range servedKinds(crd) {
		// Discovery lists a CRD only once it is established.
		if resource, found := kinds.Find(kind); !found || resource.Resource != crd.Spec.Names.Plural {
			return errors.New("it is not established yet")
		}
	}
	return nil
}

func readCRD(object *unstructured.Unstructured) (*apiextensionsv1.CustomResourceDefinition, error) {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, crd); err != nil {
		return nil, fmt.Errorf("read the CRD: %w", err)
	}
	return crd, nil
}

func servedKinds(crd *apiextensionsv1.CustomResourceDefinition) []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for _, version := range crd.Spec.Versions {
		if version.Served {
			kinds = append(kinds, schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind})
		}
	}
	return kinds
}
