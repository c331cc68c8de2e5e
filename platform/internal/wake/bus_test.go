package wake

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/platform/internal/testdb"
)

// replica keeps what its bus has heard.
type replica struct {
	*Bus
	store *store.Store
	mu    sync.Mutex
	heard []string
}

func startReplica(t *testing.T, url string) *replica {
	s, err := store.Open(t.Context(), store.Options{URL: url, MaxConnections: 4})
	require.NoError(t, err)
	r := &replica{store: s, Bus: New(s, slog.New(slog.DiscardHandler), prometheus.NewGauge(prometheus.GaugeOpts{Name: "working"}))}
	r.Subscribe(func(names []string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.heard = append(r.heard, names...)
	})
	var running sync.WaitGroup
	running.Go(func() { r.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		require.NoError(t, s.Close())
	})
	require.Eventually(t, r.Working, time.Minute, 10*time.Millisecond)
	return r
}

func (r *replica) awaitHeard(t *testing.T, names ...string) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		r.mu.Lock()
		defer r.mu.Unlock()
		assert.ElementsMatch(c, names, r.heard)
	}, time.Minute, 10*time.Millisecond)
}

func TestAnotherReplicaHearsMoreNamesThanFitInOneNotification(t *testing.T) {
	t.Parallel()
	url := testdb.Schema(t)
	sender, other := startReplica(t, url), startReplica(t, url)
	names := make([]string, 500)
	for i := range names {
		names[i] = fmt.Sprintf("%063d", i)
	}
	sender.Changed(names...)
	other.awaitHeard(t, names...)
	sender.awaitHeard(t, names...)
}

func TestATransactionWakesEveryReplicaOnlyIfItCommits(t *testing.T) {
	t.Parallel()
	url := testdb.Schema(t)
	sender, other := startReplica(t, url), startReplica(t, url)
	change := func(name string, outcome error) error {
		return sender.store.Tx(t.Context(), func(tx *store.Store) error {
			require.NoError(t, sender.ChangedOnCommit(t.Context(), tx, name))
			return outcome
		})
	}
	require.Error(t, change("rolled-back", context.Canceled))
	require.NoError(t, change("committed", nil))
	other.awaitHeard(t, "committed")
	sender.awaitHeard(t, "committed")
}
