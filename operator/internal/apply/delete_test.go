package apply

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
)

func TestWhatIsAbsentIsASuccess(t *testing.T) {
	f := newFixture(t)
	f.applied(f.configMap("a", "1")).is("created")
	f.deleted(
		f.ref(f.configMap("a", "")), f.ref(f.configMap("never", "")),
		protocol.ObjectRef{APIVersion: "v1", Kind: "ConfigMap", Namespace: f.id + "-nope", Name: "a"},
		protocol.ObjectRef{APIVersion: f.id + ".example/v1", Kind: "Widget", Name: "a"},
	).is("deleted absent absent absent")
	require.Nil(t, f.live(f.configMap("a", "")))
}

func TestAUIDMeansThatObjectAndNoLaterOne(t *testing.T) {
	f := newFixture(t)
	first := f.applied(f.configMap("a", "1")).is("created").objects[0].ObjectRef
	f.deleted(first).is("deleted")
	f.applied(f.configMap("a", "2")).is("created")

	f.deleted(first).is("absent")
	require.Equal(t, "2", f.value(f.configMap("a", "")))
}

func TestAnObjectReplacedBeforeTheDeleteLandsSurvives(t *testing.T) {
	f := newFixture(t)
	f.applied(f.configMap("a", "ours")).is("created")
	replace := sync.OnceFunc(func() {
		assert.NoError(t, cluster.Delete(t.Context(), f.object(f.configMap("a", ""))))
		f.create(f.configMap("a", "theirs"))
	})
	f.config.Fence = func(context.Context) error { replace(); return nil }

	f.deleted(f.ref(f.configMap("a", ""))).fails(ReasonNotOwned)
	require.Equal(t, "theirs", f.value(f.configMap("a", "")))
}

func (f *fixture) terminatingConfigMap() {
	f.applied(f.configMap("a", "old")).is("created")
	require.NoError(f.t, f.patch(f.configMap("a", ""), `{"metadata": {"finalizers": ["example.com/hold"]}}`))
	f.deleted(f.ref(f.configMap("a", ""))).is("deleted")
	f.deleted(f.ref(f.configMap("a", ""))).is("deleted")
}

func TestAnApplyWaitsUntilTheDeletedObjectHasGone(t *testing.T) {
	f := newFixture(t)
	f.terminatingConfigMap()
	var reads atomic.Int32
	f.intercept(func(request *http.Request) error {
		if request.Method == http.MethodGet && reads.Add(1) == 3 {
			assert.Equal(t, "old", f.value(f.configMap("a", "")))
			assert.NoError(t, f.patch(f.configMap("a", ""), `{"metadata": {"finalizers": null}}`))
		}
		return nil
	})

	f.applied(f.configMap("a", "new")).is("created")
	require.Nil(t, f.live(f.configMap("a", "")).GetDeletionTimestamp())
}

func TestAFinalizerThatNeverLetsGoIsNamed(t *testing.T) {
	f := newFixture(t)
	f.terminatingConfigMap()
	f.timeout = 10 * time.Second
	f.applied(f.configMap("a", "new"), f.configMap("b", "1")).is("failed created").
		fails(ReasonTimeout, "still being deleted", "example.com/hold")
}
