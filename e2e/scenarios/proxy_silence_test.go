package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestIdleStreamOutlastsAProxysIdleLimitTenTimes(t *testing.T) {
	t.Parallel()
	const idleLimit = 4 * time.Second
	platform := harness.StartPlatform(t, harness.Env{"PLATFORM_KEEPALIVE_INTERVAL": "1500ms"})
	proxy := startFaultyPath(t, platform, faultproxy.Faults{IdleLimit: idleLimit})
	agent := connectAgent(t, agentConfig(t, platform, proxy.URL()))
	session, streams := agent.Status().SessionID, len(proxiedCalls(proxy, protocol.PathCommands))

	require.Never(t, func() bool { return agent.Status().SessionID != session }, 10*idleLimit, 100*time.Millisecond)
	platform.Ping(agentCluster)
	require.Len(t, proxiedCalls(proxy, protocol.PathCommands), streams)
}

func TestFrozenSocketsAreReplacedWithinThreeKeepalives(t *testing.T) {
	t.Parallel()
	// Long enough that a busy machine's delays fit in the half interval, 3 s, that is spare.
	const keepalive = 6 * time.Second
	platform := harness.StartPlatform(t, harness.Env{"PLATFORM_KEEPALIVE_INTERVAL": keepalive.String()})
	proxy := startFaultyPath(t, platform, faultproxy.Faults{})
	agent := connectAgent(t, agentConfig(t, platform, proxy.URL()))
	platform.Ping(agentCluster)

	require.GreaterOrEqual(t, proxy.Freeze(), 2, "the stream and a pooled connection")
	frozen := time.Now()
	require.NoError(t, agent.ReportCustom("test.example/event", "sent into a frozen socket"))
	platform.Ping(agentCluster)

	for _, route := range []string{protocol.PathCommands, protocol.PathEvents} {
		harness.Eventually(t, func(c *assert.CollectT) {
			for _, call := range proxiedCalls(proxy, route) {
				if call.Time.After(frozen) {
					assert.Less(t, call.Time.Sub(frozen), 3*keepalive, route)
					return
				}
			}
			c.Errorf("nothing has come for %s", route)
		})
	}
}

func TestSessionEndsWithoutItsUplinkThoughAProxyStillReads(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t)
	proxy := startFaultyPath(t, platform, faultproxy.Faults{})
	cluster := harness.SharedKube(t).NewCluster(t, "unplugged")
	operator := platform.Connect(cluster, harness.Env{"OPERATOR_TUNNEL_PLATFORMBASEURL": proxy.URL()})
	platform.WaitCluster(cluster.Name, func(c *assert.CollectT, seen *admin.Cluster) {
		assert.Contains(c, seen.Features, protocol.FeatureUplink)
	})

	proxy.Freeze()
	operator.Kill()
	platform.WaitOffline(cluster.Name)
}
