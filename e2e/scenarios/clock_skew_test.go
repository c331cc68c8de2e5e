package scenarios

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestClockThatIsTenMinutesFastAndThenSlowIsCorrected(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t)
	proxy := startFaultyPath(t, platform, faultproxy.Faults{})
	config := agentConfig(t, platform, proxy.URL())
	var offset atomic.Int64
	offset.Store(int64(10 * time.Minute))
	config.Now = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	fingerprint := connectAgent(t, config).Status().Fingerprint

	for _, skew := range []time.Duration{10 * time.Minute, -10 * time.Minute} {
		offset.Store(int64(skew))
		platform.Ping(agentCluster)
		proxy.CutAll()
		seen := platform.WaitCluster(agentCluster, func(c *assert.CollectT, seen *admin.Cluster) {
			assert.InDelta(c, skew.Milliseconds(), seen.ClockSkewMs, 30_000)
		})
		require.Equal(t, fingerprint, seen.PublicKeyFingerprint)
		require.Empty(t, seen.PendingKeys)
	}
}
