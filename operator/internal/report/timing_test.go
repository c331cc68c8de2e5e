package report

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/appbahn/tunnel/operator/internal/catalog"
	"github.com/appbahn/tunnel/operator/internal/scope"
	"github.com/appbahn/tunnel/protocol"
)

var errAway = errors.New("connection refused")

// fakeAPI serves ConfigMaps, of which it has none. It notes when each request
// came, and fails those that it is told to.
type fakeAPI struct {
	dynamic.NamespaceableResourceInterface

	mu       sync.Mutex
	failing  map[string]error
	requests map[string][]time.Time
}

func newFakeAPI() *fakeAPI {
	return &fakeAPI{failing: map[string]error{}, requests: map[string][]time.Time{}}
}

func (a *fakeAPI) request(verb string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests[verb] = append(a.requests[verb], time.Now())
	return a.failing[verb]
}

func (a *fakeAPI) fail(verb string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failing[verb] = err
}

// pauses returns the time between each request of a verb and the next.
func (a *fakeAPI) pauses(verb string) (pauses []time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, at := range a.requests[verb][1:] {
		pauses = append(pauses, at.Sub(a.requests[verb][i]))
	}
	return pauses
}

func (a *fakeAPI) Resource(schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return a
}

func (a *fakeAPI) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list := &unstructured.UnstructuredList{}
	list.SetResourceVersion("1")
	return list, a.request("list")
}

func (a *fakeAPI) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	stream := watch.NewFake()
	context.AfterFunc(ctx, stream.Stop)
	return stream, a.request("watch")
}

func (a *fakeAPI) ServerGroupsAndResourcesWithContext(context.Context) ([]*metav1.APIGroup, []*metav1.APIResourceList, error) {
	groups := []*metav1.APIGroup{{Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: "v1", Version: "v1"}}}}
	configMaps := metav1.APIResource{Name: "configmaps", Kind: "ConfigMap", Verbs: []string{"list", "watch"}}
	return groups, []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{configMaps}}}, a.request("discover")
}

// health is a listener that keeps the failures and recoveries that it hears of.
type health chan error

func (health) objectsChanged(...protocol.ObjectRef)           {}
func (health) kindListed(_, _ []protocol.ObjectRef)           {}
func (health) crdMayHaveChanged(string)                       {}
func (h health) failureChanged(_ schema.GroupKind, err error) { h <- err }

func defaultRules(t *testing.T) *scope.Rules {
	rules, err := scope.New(scope.Settings{})
	require.NoError(t, err)
	return rules
}

func newWatchOn(t *testing.T, api *fakeAPI) (*kindWatch, health) {
	kinds, heard := catalog.New(api), make(health, 10)
	_, err := kinds.Refresh(t.Context())
	require.NoError(t, err)
	return newKindWatch(schema.GroupKind{Kind: "ConfigMap"}, api, kinds, defaultRules(t), heard), heard
}

func TestAFailingListBacksOffAndIsToldOfOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI()
		api.fail("list", errAway)
		w, heard := newWatchOn(t, api)
		go w.run(t.Context())
		time.Sleep(time.Minute)

		pauses := api.pauses("list")
		for i, millis := range []int{250, 500, 1000, 2000, 4000, 8000, 10_000, 10_000} {
			least := time.Duration(millis) * time.Millisecond
			require.GreaterOrEqual(t, pauses[i], least)
			require.LessOrEqual(t, pauses[i], least*3/2)
		}
		require.Len(t, heard, 1)
		require.ErrorIs(t, <-heard, errAway)

		api.fail("list", nil)
		start := time.Now()
		require.NoError(t, w.relist(t.Context()))
		require.Zero(t, time.Since(start), "a caller does not wait out the pause")
		require.NoError(t, <-heard)
	})
}

func TestAWatchIsBrokenAfterTwoFailuresAndWholeOnceItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI()
		api.fail("watch", errAway)
		w, heard := newWatchOn(t, api)
		go w.run(t.Context())
		synctest.Wait()
		require.Empty(t, heard)
		require.ErrorIs(t, <-heard, errAway)
		require.Len(t, api.pauses("watch"), 1)

		api.fail("watch", nil)
		start := time.Now()
		require.NoError(t, <-heard)
		require.Equal(t, api.pauses("watch")[1]+stableAfter, time.Since(start))
	})
}

func TestAListThatIsNotFoundAsksDiscoveryThreeTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI()
		api.fail("list", apierrors.NewNotFound(schema.GroupResource{}, ""))
		w, _ := newWatchOn(t, api)
		require.True(t, apierrors.IsNotFound(w.list(t.Context())))
		require.Equal(t, []time.Duration{0, 250 * time.Millisecond, 500 * time.Millisecond}, api.pauses("list"))
		require.Len(t, api.pauses("discover"), 3)

		api.fail("discover", errAway)
		require.ErrorIs(t, w.list(t.Context()), errAway)
	})
}

func startMirrorOn(t *testing.T, api *fakeAPI) (mirror *Mirror, recovered chan struct{}) {
	recovered = make(chan struct{}, 10)
	mirror = New(Config{
		Client: api, Catalog: catalog.New(api), Rules: defaultRules(t), Logger: slog.New(slog.DiscardHandler),
		Changed: func(protocol.ObjectRef) {}, KindsChanged: func() {}, Recovered: func() { recovered <- struct{}{} },
	})
	go func() { assert.NoError(t, mirror.Start(t.Context())) }()
	return mirror, recovered
}

func TestDiscoveryRunsEachMinuteAndSoonerAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI()
		api.fail("discover", errAway)
		startMirrorOn(t, api)
		time.Sleep(7 * time.Second)
		api.fail("discover", nil)
		time.Sleep(130 * time.Second)
		require.Equal(t, []time.Duration{retryPause, retryPause, time.Minute, time.Minute}, api.pauses("discover"))
	})
}

func TestAKindThatFailsOnAndOffCausesNoStormOfFullSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI()
		mirror, recovered := startMirrorOn(t, api)
		var times []time.Time
		for range 2 {
			api.fail("list", errAway)
			_, err := mirror.List(t.Context())
			require.ErrorIs(t, err, errAway)
			require.True(t, slices.ContainsFunc(mirror.Kinds(), func(kind protocol.Kind) bool { return kind.Error != "" }))
			api.fail("list", nil)
			<-recovered
			times = append(times, time.Now())
		}
		require.Greater(t, times[1].Sub(times[0]), recoveryPause)
	})
}
