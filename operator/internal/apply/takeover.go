package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/appbahn/tunnel/operator/internal/ownership"
)

// takeOver makes the owner the manager of the fields that its former managers
// set, and returns the object's new state. It changes only managedFields.
func (e *Engine) takeOver(ctx context.Context, t *target, live *metav1.PartialObjectMetadata, client metadata.ResourceInterface) (state, error) {
	former := e.formerNames(t, live)
	if len(former) == 0 {
		return state(live.ObjectMeta), nil
	}
	for i, writer := range live.ManagedFields {
		if former.Has(writer.Manager) && writer.Subresource == "" {
			fields, err := ownership.Fields(t.kind.GroupKind(), writer).ToJSON()
			if err != nil {
				return state{}, fmt.Errorf("take over the fields of %s: %w", writer.Manager, err)
			}
			// The library takes only from updates.
			live.ManagedFields[i].Operation, live.ManagedFields[i].FieldsV1 = metav1.ManagedFieldsOperationUpdate, metav1.NewFieldsV1(string(fields))
		}
	}
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, former, e.owner.FieldManager)
	if err != nil {
		return state{}, fmt.Errorf("take over the object's fields: %w", err)
	}
	if err := e.fence(ctx); err != nil {
		return state{}, err
	}
	taken, err := client.Patch(ctx, live.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: e.owner.FieldManager})
	if err != nil {
		return state{}, err
	}
	return state(taken.ObjectMeta), nil
}

// formerNames returns the field managers whose fields the next apply takes over.
func (e *Engine) formerNames(t *target, object metav1.Object) sets.Set[string] {
	names := sets.New[string]()
	for _, writer := range e.owner.FormerManagers(t.kind.GroupKind(), object.GetManagedFields()) {
		names.Insert(writer.Manager)
	}
	return names
}

// previewTakeOver returns what the apply would leave after takeOver. Dry runs
// cannot build on each other, so it drops the former managers' fields itself, and
// has the API server check the rest and fill in the defaults again.
//
// It starts from applied, the result of a plain dry run. That is nil if the old
// fields clash with the new, as a variable's value does with a valueFrom.
func (e *Engine) previewTakeOver(ctx context.Context, t *target, applied *unstructured.Unstructured, client dynamic.ResourceInterface) (*unstructured.Unstructured, error) {
	former, wanted := e.formerNames(t, t.live), applied
	if applied == nil {
		wanted = t.live.DeepCopy()
		former.Insert(e.owner.FieldManager)
	}
	dropped, kept := &fieldpath.Set{}, &fieldpath.Set{}
	for _, writer := range wanted.GetManagedFields() {
		if fields := ownership.Fields(t.kind.GroupKind(), writer); former.Has(writer.Manager) && writer.Subresource == "" {
			dropped = dropped.Union(fields)
		} else {
			kept = kept.Union(fields)
		}
	}
	dropFields(wanted.Object, dropped, kept)
	if applied == nil {
		overlay(wanted.Object, t.manifest.DeepCopy().Object)
	}
	wanted.SetManagedFields(nil)
	patch, err := json.Marshal([]replacement{{Op: "replace", Value: wanted}})
	if err != nil {
		return nil, err
	}
	return client.Patch(ctx, t.Name, types.JSONPatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
}

// replacement is a JSON patch's operation on the whole object.
type replacement struct {
	Op    string                     `json:"op"`
	Path  string                     `json:"path"`
	Value *unstructured.Unstructured `json:"value"`
}

// dropFields returns a part of an object without the fields that are in dropped and not in kept.
func dropFields(part any, dropped, kept *fieldpath.Set) any {
	isDropped := func(step fieldpath.PathElement) bool {
		return dropped.Members.Has(step) && !kept.Members.Has(step) && kept.WithPrefix(step).Empty()
	}
	switch part := part.(type) {
	case map[string]any:
		for name, child := range part {
			if step := fieldpath.FieldNameElement(name); isDropped(step) {
				delete(part, name)
			} else {
				part[name] = dropFields(child, dropped.WithPrefix(step), kept.WithPrefix(step))
			}
		}
	case []any:
		for _, step := range slices.AppendSeq(slices.Collect(dropped.Members.All()), dropped.Children.All()) {
			i := slices.IndexFunc(part, func(item any) bool { return selects(step, item) })
			if i >= 0 && isDropped(step) {
				part = slices.Delete(part, i, i+1)
			} else if i >= 0 {
				part[i] = dropFields(part[i], dropped.WithPrefix(step), kept.WithPrefix(step))
			}
		}
		return part
	}
	return part
}

// selects reports whether a step of a path leads to this item of a list.
func selects(step fieldpath.PathElement, item any) bool {
	if step.Key == nil {
		return step.Value != nil && value.Equals(*step.Value, value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any)
	return !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
		return !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
	})
}
