package catalog

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is where one version of a kind is served.
type Resource struct {
	schema.GroupVersionResource
	Namespaced bool
	// Watchable is false for kinds that are never stored, such as reviews.
	Watchable bool
}

// Kinds is one answer of the discovery API. It never changes.
type Kinds struct {
	// versions has the preferred one first.
	versions map[schema.GroupKind][]Resource
	failed   map[schema.GroupVersion]error
}

func newKinds(groups []*metav1.APIGroup, lists []*metav1.APIResourceList, failed map[schema.GroupVersion]error) *Kinds {
	served := make(map[string][]metav1.APIResource, len(lists))
	for _, list := range lists {
		served[list.GroupVersion] = list.APIResources
	}
	kinds := &Kinds{versions: map[schema.GroupKind][]Resource{}, failed: failed}
	for _, group := range groups {
		for _, version := range group.Versions { // In order of preference.
			kinds.add(schema.GroupVersion{Group: group.Name, Version: version.Version}, served[version.GroupVersion])
		}
	}
	return kinds
}

func (k *Kinds) add(version schema.GroupVersion, resources []metav1.APIResource) {
	for _, resource := range resources {
		if isSubresource := strings.Contains(resource.Name, "/"); isSubresource {
			continue
		}
		kind := schema.GroupKind{Group: version.Group, Kind: resource.Kind}
		k.versions[kind] = append(k.versions[kind], Resource{
			GroupVersionResource: version.WithResource(resource.Name),
			Namespaced:           resource.Namespaced,
			Watchable:            slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "watch"),
		})
	}
}

// Find returns the preferred version when kind names none.
func (k *Kinds) Find(kind schema.GroupVersionKind) (Resource, bool) {
	for _, resource := range k.versions[kind.GroupKind()] {
		if kind.Version == "" || kind.Version == resource.Version {
			return resource, true
		}
	}
	return Resource{}, false
}

// Preferred yields every kind once.
func (k *Kinds) Preferred() iter.Seq2[schema.GroupKind, Resource] {
	return func(yield func(schema.GroupKind, Resource) bool) {
		for kind, versions := range k.versions {
			if !yield(kind, versions[0]) {
				return
			}
		}
	}
}

// Failure returns an error if a group of interest did not answer. A kind of
// that group may then exist although Find does not find it.
func (k *Kinds) Failure(interesting func(group string) bool) error {
	for version, err := range k.failed {
		if interesting(version.Group) {
			return fmt.Errorf("discover the kinds of %s: %w", version, err)
		}
	}
	return nil
}

// GroupFailure is Failure for one group.
func (k *Kinds) GroupFailure(group string) error {
	return k.Failure(func(failed string) bool { return failed == group })
}
