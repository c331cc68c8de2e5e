package report

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/appbahn/tunnel/operator/internal/catalog"
)

const (
	concurrentReads = 8
	// crdTimeout bounds how long reading CRDs holds back new watches.
	crdTimeout = 20 * time.Second
)

var crdResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// crdCache remembers what the CRDs of mirrored kinds declare. A CRD can be
// a megabyte, so one is read whole only when its metadata shows a change.
type crdCache struct {
	objects  dynamic.Interface
	metadata metadata.Interface

	mu sync.Mutex
	// known and stale go by the CRD's name.
	known map[string]definition
	stale map[string]bool
}

// definition is what is known of a kind's CRD. It has only a version
// for a kind with no CRD, or whose CRD may not be read.
type definition struct {
	version           string
	uid               types.UID
	generation        int64
	reportsConditions bool
}

func newCRDCache(objects dynamic.Interface, metadata metadata.Interface) *crdCache {
	return &crdCache{objects: objects, metadata: metadata, known: map[string]definition{}, stale: map[string]bool{}}
}

func crdName(resource catalog.Resource) string { return resource.GroupResource().String() }

func mayHaveCRD(resource catalog.Resource) bool { return strings.Contains(resource.Group, ".") }

// reportsConditions returns what a resource's CRD declares, and whether the API server has said so yet.
func (c *crdCache) reportsConditions(resource catalog.Resource) (reports, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, known := c.known[crdName(resource)]
	return found.reportsConditions, known || !mayHaveCRD(resource)
}

// invalidate has the next update look at a CRD again.
func (c *crdCache) invalidate(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stale[name] = true
}

// update reads the CRDs of those resources that are new or stale, and
// forgets those of any other resource. After an error, the next update tries again.
func (c *crdCache) update(ctx context.Context, resources []catalog.Resource) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, crdTimeout)
	defer cancel()
	c.mu.Lock()
	known, stale := maps.Clone(c.known), c.stale
	c.stale = map[string]bool{}
	c.mu.Unlock()

	var reads errgroup.Group
	reads.SetLimit(concurrentReads)
	wanted := map[string]bool{}
	for _, resource := range resources {
		name := crdName(resource)
		wanted[name] = true
		if mayHaveCRD(resource) && (stale[name] || known[name].version != resource.Version) {
			reads.Go(func() error { return c.refresh(ctx, resource, known[name]) })
		}
	}
	err = reads.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.known, func(name string, _ definition) bool { return !wanted[name] })
	return !maps.Equal(known, c.known), err
}

// refresh reads one CRD into the cache. After an error it stays stale.
func (c *crdCache) refresh(ctx context.Context, resource catalog.Resource, last definition) error {
	current, err := c.read(ctx, resource, last)
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		current = definition{version: resource.Version}
	case err != nil:
		c.invalidate(crdName(resource))
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known[crdName(resource)] = current
	return nil
}

func (c *crdCache) read(ctx context.Context, resource catalog.Resource, last definition) (definition, error) {
	if last.uid != "" && last.version == resource.Version {
		head, err := c.metadata.Resource(crdResource).Get(ctx, crdName(resource), metav1.GetOptions{})
		if err != nil || head.UID == last.uid && head.Generation == last.generation {
			return last, err
		}
	}
	crd, err := c.objects.Resource(crdResource).Get(ctx, crdName(resource), metav1.GetOptions{})
	if err != nil {
		return definition{}, err
	}
	return definition{
		version: resource.Version, uid: crd.GetUID(), generation: crd.GetGeneration(),
		reportsConditions: declaresConditions(crd, resource.Version),
	}, nil
}

// declaresConditions reports whether a version's schema has status.conditions.
// Conditions that are nested deeper, as in a ServiceMonitor's status.bindings, may
// never be written.
func declaresConditions(crd *unstructured.Unstructured, version string) bool {
	field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := field.([]any)
	for _, item := range versions {
		if item, _ := item.(map[string]any); item["name"] == version {
			_, found, _ := unstructured.NestedFieldNoCopy(item, "schema", "openAPIV3Schema", "properties", "status", "properties", "conditions")
			return found
		}
	}
	return false
}
