package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestCompressingProxyUnderAPathPrefixDelaysNothing(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t, usualKeepalive)
	proxy := startFaultyPath(t, platform, faultproxy.Faults{Compress: true, StripPrefix: "/teams/tunnel"})
	agent := connectAgent(t, agentConfig(t, platform, proxy.URL()+"/teams/tunnel/"))

	platform.RequirePingWithin(agentCluster, time.Second)
	require.Equal(t, tunnel.StateStreaming, agent.Status().State)
}

func TestBufferingProxyMakesTheOperatorPollUntilItIsGone(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t)
	proxy := startFaultyPath(t, platform, faultproxy.Faults{Buffer: true})
	cluster := harness.SharedKube(t).NewCluster(t, "buffered")
	operator := cluster.StartOperator(proxy.URL())
	platform.Approve(cluster)

	platform.WaitCluster(cluster.Name, func(c *assert.CollectT, seen *admin.Cluster) {
		assert.Equal(c, admin.ConnectionPolling, seen.Connection)
		assert.Contains(c, seen.PollCause, "no hello-ack")
	})
	operator.WaitLog("falling back to polling", "buffer")
	manifest := harness.ConfigMap(cluster.Namespace, "polled", "text", "hello")
	platform.Apply(cluster.Name, manifest)
	platform.WaitMirrored(cluster.Name, "ConfigMap", "polled")
	platform.Delete(cluster.Name, manifest)
	platform.WaitMirrored(cluster.Name, "ConfigMap")

	proxy.Set(faultproxy.Faults{})
	operator.WaitLog("connected to the platform", "streaming")
	platform.WaitCluster(cluster.Name, func(c *assert.CollectT, seen *admin.Cluster) {
		assert.Equal(c, admin.ConnectionStreaming, seen.Connection)
		assert.Empty(c, seen.PollCause)
	})
	platform.Ping(cluster.Name)
}
