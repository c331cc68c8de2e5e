package commands

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/appbahn/tunnel/operator/internal/lease"
	"github.com/appbahn/tunnel/operator/tunnel"
)

// lead puts the fixture behind a real Lease, and returns how another pod takes
// that over and gets handlers of its own.
func (f *fixture) lead() (takeOver func() *Handlers) {
	lock := lease.New(coordinationv1.NewForConfigOrDie(cluster.Config), f.id, "leader", "old")
	require.NoError(f.t, lock.Create(f.t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "old", LeaseDurationSeconds: 15}))
	successor := f.config
	successor.Metadata = metadata.NewForConfigOrDie(cluster.Config)
	f.config.Fence = Fence(lock.Check)
	f.Handlers = handlersOn(f.config)
	return func() *Handlers {
		assert.NoError(f.t, lock.Update(f.t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "new", LeaseDurationSeconds: 15}))
		return handlersOn(successor)
	}
}

// freezeBeforeWrite stops the fixture at the worst moment: it has read the
// object and checked its Lease, and its write is about to leave.
func (f *fixture) freezeBeforeWrite(meanwhile func()) {
	hasRead, once := false, sync.OnceFunc(meanwhile)
	f.intercept(func(request *http.Request) error {
		if request.Method == http.MethodGet {
			hasRead = true
		} else if hasRead {
			once()
		}
		return nil
	})
}

func TestAnExLeaderWritesNothingAndAcksNothing(t *testing.T) {
	f := newFixture(t)
	takeOver := f.lead()
	f.applied(f.configMap("a", "1")).is("created")
	takeOver()

	require.ErrorIs(t, f.applied(f.configMap("a", "2"), f.configMap("b", "1")).err, tunnel.ErrAbandon)
	require.ErrorIs(t, f.deleted(f.ref(f.configMap("a", ""))).err, tunnel.ErrAbandon)
	require.Equal(t, "1", f.value(f.configMap("a", "")))
	require.Nil(t, f.live(f.configMap("b", "")))
}

func TestAFrozenApplyCannotUndoALaterOne(t *testing.T) {
	f := newFixture(t)
	takeOver := f.lead()
	f.applied(f.configMap("a", "1")).is("created")
	f.freezeBeforeWrite(func() { f.acked(takeOver().apply(t.Context(), payloadOf(f.configMap("a", "3")))).is("configured") })

	require.ErrorIs(t, f.applied(f.configMap("a", "2")).err, tunnel.ErrAbandon)
	require.Equal(t, "3", f.value(f.configMap("a", "")))
}

func TestAFrozenUpdateCannotUndoALaterDelete(t *testing.T) {
	f := newFixture(t)
	takeOver := f.lead()
	f.applied(f.configMap("a", "1")).is("created")
	f.freezeBeforeWrite(func() {
		takeOver()
		assert.NoError(t, cluster.Delete(t.Context(), f.object(f.configMap("a", ""))))
	})

	require.ErrorIs(t, f.applied(f.configMap("a", "2")).err, tunnel.ErrAbandon)
	require.Nil(t, f.live(f.configMap("a", "")))
}

func TestAFrozenDeleteCannotUndoALaterApply(t *testing.T) {
	f := newFixture(t)
	takeOver := f.lead()
	f.applied(f.configMap("a", "1")).is("created")
	f.freezeBeforeWrite(func() { f.acked(takeOver().apply(t.Context(), payloadOf(f.configMap("a", "2")))).is("configured") })

	require.ErrorIs(t, f.deleted(f.ref(f.configMap("a", ""))).err, tunnel.ErrAbandon)
	require.Equal(t, "2", f.value(f.configMap("a", "")))
}

func TestAPodThatWakesPastItsDeadlineDoesNotFailTheCommand(t *testing.T) {
	f := newFixture(t)
	f.lead()()
	expired, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err := f.apply(expired, payloadOf(f.configMap("a", "1")))
	require.ErrorIs(t, err, tunnel.ErrAbandon)
}
