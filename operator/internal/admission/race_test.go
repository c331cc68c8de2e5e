package admission

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/appbahn/tunnel/operator/internal/clustertest"
	"github.com/appbahn/tunnel/protocol"
)

// race returns how many of the writes pass, and requires the quota to refuse the rest.
func race(t *testing.T, count int, write func(name string) error) (admitted int) {
	results := make([]error, count)
	var writers sync.WaitGroup
	for i := range count {
		writers.Go(func() { results[i] = write(fmt.Sprint("app-", i)) })
	}
	writers.Wait()
	for _, err := range results {
		if err == nil {
			admitted++
		} else {
			requireDenied(t, err, "would exceed the quota")
		}
	}
	return admitted
}

func TestRacingWritesCannotTogetherPassALimit(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{Resources: most(5)})
	require.Equal(t, 5, race(t, 20, func(name string) error { return f.create(f.member, "new-"+name, 0) }))

	f.limit(protocol.Limits{Replicas: most(7)})
	require.Equal(t, 10, race(t, 10, func(name string) error { return f.create(f.member, name, 0) }))
	require.Equal(t, 3, race(t, 10, func(name string) error { return f.scale(f.member, name, 2) }))
}

func TestADryRunIsJudgedAndReservesNothing(t *testing.T) {
	f := start(t)
	f.limit(protocol.Limits{Resources: most(1)})
	require.NoError(t, f.member.Create(t.Context(), f.app("trial", 1), client.DryRunAll))
	require.NoError(t, f.create(f.member, "real", 1))
	requireDenied(t, f.member.Create(t.Context(), f.app("trial", 1), client.DryRunAll), "limit 1")
}

func TestAWriteThatDoesNotLandHoldsItsShareForAWhile(t *testing.T) {
	for name, ttl := range map[string]time.Duration{"held": time.Hour, "released": 100 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			f := install(t)
			f.config.ReservationTTL = ttl
			f.run()
			f.limit(protocol.Limits{Replicas: most(5)})
			require.NoError(t, f.create(f.member, "web", 1))
			require.ErrorContains(t, f.create(f.member, "web", 5), "already exists")

			if name == "held" {
				requireDenied(t, f.create(f.member, "api", 4), "used 5", "includes 4 for writes still under way")
				return
			}
			clustertest.Eventually(t, func(c *assert.CollectT) { assert.NoError(c, f.create(f.member, "api", 4)) })
		})
	}
}
