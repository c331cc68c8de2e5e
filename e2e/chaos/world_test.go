//go:build chaos

package chaos_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/e2e/harness/postgres"
)

// world is the system under test. Operators and clients reach the two replicas
// only through the proxy, which sends each request to the next in turn.
type world struct {
	t         *testing.T
	database  *postgres.Server
	platforms []*harness.Platform
	proxy     *faultproxy.Proxy
	sites     []*site
	// struck counts the faults so far, by name.
	struck map[string]int
}

func startWorld(t *testing.T) *world {
	w := &world{t: t, database: harness.StartPostgres(t), struck: map[string]int{}}
	first := harness.StartPlatform(t, harness.Env{"PLATFORM_DATABASE_URL": w.database.URL})
	w.platforms = []*harness.Platform{first, first.StartReplica()}
	var err error
	w.proxy, err = faultproxy.Start(first.URL, w.platforms[1].URL)
	require.NoError(t, err)
	t.Cleanup(w.proxy.Close)
	w.sites = []*site{startSite(t, "east", w.proxy.URL()), startSite(t, "west", w.proxy.URL())}
	for _, site := range w.sites {
		first.Approve(site.Cluster)
	}
	require.True(t, w.await(func() bool {
		fleet, err := first.Admin.Fleet(t.Context())
		return err == nil && fleet.Approved == int64(len(w.sites)) && fleet.Offline == 0
	}), "the clusters come online")
	return w
}

// await reports whether the condition came to hold in time, and meanwhile
// restarts the operators that exit.
func (w *world) await(condition func() bool) bool {
	for deadline := time.Now().Add(harness.Timeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		for _, site := range w.sites {
			site.restartExited()
		}
		if condition() {
			return true
		}
	}
	return false
}

func (w *world) backlogAtMost(limit int) bool {
	ctx, cancel := context.WithTimeout(w.t.Context(), attemptTimeout)
	defer cancel()
	fleet, err := w.platforms[0].Admin.Fleet(ctx)
	return err == nil && fleet.QueueDepth <= int64(limit)
}
