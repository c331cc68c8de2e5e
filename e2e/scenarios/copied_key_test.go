package scenarios

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

func TestCopiedKeyIsRefusedAndShown(t *testing.T) {
	t.Parallel()
	platform := harness.StartPlatform(t, usualKeepalive)
	cluster := harness.SharedKube(t).NewCluster(t, "original")
	platform.Connect(cluster)
	before := platform.WaitOnline(cluster.Name)

	proxy := startFaultyPath(t, platform, faultproxy.Faults{})
	config := agentConfig(t, platform, proxy.URL())
	config.ClusterName, config.ClusterUID, config.Keys = cluster.Name, "uid-of-the-copy", tunnel.StaticKey(cluster.PrivateKey())
	clone := newAgent(t, config)
	stop := runAgent(t, clone)
	harness.Eventually(t, func(c *assert.CollectT) {
		assert.Greater(c, len(proxiedCalls(proxy, protocol.PathCommands)), 3)
		assert.Contains(c, clone.Status().Cause, string(protocol.CodeCopiedKey))
	})
	require.Equal(t, http.StatusConflict, proxiedCalls(proxy, protocol.PathCommands)[0].Status)
	findings := slices.Collect(clone.Diagnose(t.Context(), time.Second))
	require.Contains(t, findings[len(findings)-1].Detail, "the key belongs to another cluster")
	stop()

	platform.Ping(cluster.Name)
	after := platform.WaitOnline(cluster.Name)
	require.Equal(t, before.ConnectedAt, after.ConnectedAt, "the original keeps its session")
	require.NotNil(t, after.CopiedKey)
	require.Equal(t, "uid-of-the-copy", after.CopiedKey.ClusterUID)
}
