package apply

import (
	"context"
	"fmt"

	"github.com/aymanbagabas/go-udiff"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol"
)

// plan is what the Namespaces and CRDs of a diff would have brought about.
// The API server cannot try out an object that needs one of them.
type plan struct {
	newNamespaces map[string]bool
	// namespaced has an entry for each kind of a new CRD.
	namespaced map[schema.GroupVersionKind]bool
}

func planOf(foundations []*target) plan {
	p := plan{newNamespaces: map[string]bool{}, namespaced: map[schema.GroupVersionKind]bool{}}
	for _, t := range foundations {
		switch {
		case t.Outcome != protocol.OutcomeCreated:
		case scope.IsNamespace(t.kind.GroupKind()):
			p.newNamespaces[t.Name] = true
		default:
			if crd, err := readCRD(t.manifest); err == nil { // The dry run has accepted it.
				for _, kind := range servedKinds(crd) {
					p.namespaced[kind] = crd.Spec.Scope == apiextensionsv1.NamespaceScoped
				}
			}
		}
	}
	return p
}

func (a *Applier) diffAfter(p plan) step {
	return func(ctx context.Context, try try, t *target) error {
		if namespaced, planned := p.namespaced[t.kind]; planned {
			if err := a.checkKind(t); err != nil {
				return err
			}
			if err := a.placeAndCheck(t, namespaced); err != nil {
				return err
			}
			return t.setDiff(nil, t.manifest)
		}
		resource, err := a.resolve(try, t, t.kind)
		if err != nil {
			return err
		}
		if p.newNamespaces[t.Namespace] {
			return t.setDiff(nil, t.manifest)
		}
		return a.dryRun(ctx, t, a.config.Objects.Resource(resource.GroupVersionResource).Namespace(t.Namespace))
	}
}

func (a *Applier) dryRun(ctx context.Context, t *target, client dynamic.ResourceInterface) error {
	var before state
	live, err := client.Get(ctx, t.Name, metav1.GetOptions{})
	switch {
	case isAbsent(err):
		live = nil
	case err != nil:
		return err
	case live.GetDeletionTimestamp() != nil: // An apply would wait, then create it.
		return t.setDiff(nil, t.manifest)
	default:
		if err := a.checkApplicable(t, live.GetLabels()); err != nil {
			return err
		}
		before = state{UID: live.GetUID(), ResourceVersion: live.GetResourceVersion()}
	}
	patch, err := conditionalPatch(t, before)
	if err != nil {
		return err
	}
	options := patchOptions()
	options.DryRun = []string{metav1.DryRunAll}
	after, err := client.Patch(ctx, t.Name, types.ApplyPatchType, patch, options)
	if err != nil {
		return err
	}
	return t.setDiff(live, after)
}

// setDiff takes nil for an object that does not exist yet.
func (t *target) setDiff(live, wanted *unstructured.Unstructured) error {
	before, after := &unstructured.Unstructured{}, wanted.DeepCopy()
	if live != nil {
		before = live
	}
	if scope.IsSecret(t.kind.GroupKind()) {
		maskData(before, after)
	}
	old, err := render(before)
	if err != nil {
		return err
	}
	updated, err := render(after)
	if err != nil {
		return err
	}
	t.Diff = udiff.Unified("live "+t.String(), "applied "+t.String(), old, updated)
	switch {
	case live == nil:
		t.Outcome = protocol.OutcomeCreated
	case t.Diff == "":
		t.Outcome = protocol.OutcomeUnchanged
	default:
		t.Outcome = protocol.OutcomeConfigured
	}
	return nil
}

func render(object *unstructured.Unstructured) (string, error) {
	if object.Object == nil {
		return "", nil
	}
	dropServerFields(object)
	text, err := yaml.Marshal(object.Object)
	if err != nil {
		return "", fmt.Errorf("render the object: %w", err)
	}
	return string(text), nil
}
