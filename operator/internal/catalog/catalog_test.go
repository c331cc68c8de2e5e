package catalog_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/appbahn/tunnel/operator/internal/catalog"
)

var widget = schema.GroupKind{Group: "a.example", Kind: "Widget"}

// server serves Widgets in its versions, the preferred one first.
type server struct {
	versions []string
	err      error
	hangs    bool
}

func (s *server) ServerGroupsAndResourcesWithContext(ctx context.Context) ([]*metav1.APIGroup, []*metav1.APIResourceList, error) {
	if s.hangs {
		<-ctx.Done()
		return nil, nil, ctx.Err()
	}
	group := &metav1.APIGroup{Name: widget.Group}
	var lists []*metav1.APIResourceList
	for _, version := range s.versions {
		name := widget.Group + "/" + version
		group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: name, Version: version})
		lists = append(lists, &metav1.APIResourceList{GroupVersion: name, APIResources: []metav1.APIResource{
			{Name: "widgets/status", Kind: widget.Kind}, {Name: "widgets", Kind: widget.Kind},
		}})
	}
	return []*metav1.APIGroup{group}, lists, s.err
}

func TestAKindIsFoundInItsPreferredVersionUntilItGoes(t *testing.T) {
	api := &server{versions: []string{"v2", "v1"}}
	c := catalog.New(api)
	require.True(t, c.Current().Empty())

	kinds, err := c.Refresh(t.Context())
	require.NoError(t, err)
	require.Len(t, c.Refreshed(), 1)
	for asked, want := range map[string]string{"": "v2", "v1": "v1"} {
		resource, found := kinds.Find(widget.WithVersion(asked))
		require.True(t, found)
		require.Equal(t, schema.GroupVersionResource{Group: widget.Group, Version: want, Resource: "widgets"}, resource.GroupVersionResource)
	}

	api.versions = nil
	_, err = c.Refresh(t.Context())
	require.NoError(t, err)
	_, found := c.Current().Find(widget.WithVersion(""))
	require.False(t, found)
}

func TestAGroupThatFailsDoesSoAloneAndAlwaysInTheSameWords(t *testing.T) {
	c := catalog.New(&server{versions: []string{"v1"}, err: &discovery.ErrGroupDiscoveryFailed{Groups: map[schema.GroupVersion]error{
		{Group: "c.example", Version: "v2"}: errors.New("later"),
		{Group: "c.example", Version: "v1"}: errors.New("refused"),
		{Group: "b.example", Version: "v1"}: discovery.StaleGroupVersionError{},
	}}})
	for range 20 {
		kinds, err := c.Refresh(t.Context())
		require.NoError(t, err)
		require.Equal(t, []string{"b.example", "c.example"}, kinds.FailedGroups())
		require.ErrorContains(t, kinds.GroupFailure("b.example"), "the APIService v1.b.example is not available")
		require.EqualError(t, kinds.GroupFailure("c.example"), "discover the kinds of c.example/v1: refused")
		require.NoError(t, kinds.GroupFailure(widget.Group))
	}
}

func TestDiscoveryThatHangsTimesOutAndForgetsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &server{versions: []string{"v1"}}
		c := catalog.New(api)
		before, err := c.Refresh(t.Context())
		require.NoError(t, err)

		api.hangs = true
		start := time.Now()
		_, err = c.Refresh(t.Context())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 30*time.Second, time.Since(start))
		require.Same(t, before, c.Current())
	})
}
