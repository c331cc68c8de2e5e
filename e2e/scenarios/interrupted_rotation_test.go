package scenarios

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/faultproxy"
	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestKeyRotationSurvivesARestartAtEachStep(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]struct {
		route string
		fault faultproxy.Action
	}{
		"the ack is lost":                  {"/ack", faultproxy.Action{DropRequest: true}},
		"the ack's reply is lost":          {"/ack", faultproxy.Action{DropReply: true}},
		"the next key's first use is lost": {protocol.PathCheck, faultproxy.Action{DropRequest: true}},
		"the reply to that use is lost":    {protocol.PathCheck, faultproxy.Action{DropReply: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			platform := harness.StartPlatform(t)
			proxy := startFaultyPath(t, platform, faultproxy.Faults{Decide: func(r *http.Request) (action faultproxy.Action) {
				if strings.HasSuffix(r.URL.Path, step.route) {
					action = step.fault
				}
				return action
			}})
			config := agentConfig(t, platform, proxy.URL())
			config.Keys, config.ShutdownGrace = tunnel.KeyFile(filepath.Join(t.TempDir(), "key.pem")), time.Second
			stop := runAgent(t, newAgent(t, config))
			old := platform.WaitOnline(agentCluster).PublicKeyFingerprint
			rotation := platform.Enqueue(agentCluster, admin.CommandRequest{Type: protocol.CommandRotateKey})
			harness.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, len(proxiedCalls(proxy, step.route)), 1) })
			stop()

			config.PlatformURL, config.JoinToken = platform.URL, ""
			restarted := connectAgent(t, config)
			platform.WaitSucceeded(rotation)
			seen := platform.WaitCluster(agentCluster, func(c *assert.CollectT, seen *admin.Cluster) {
				assert.NotEqual(c, old, seen.PublicKeyFingerprint)
				assert.Equal(c, restarted.Status().Fingerprint, seen.PublicKeyFingerprint)
			})
			require.Empty(t, seen.PendingKeys)
			platform.Ping(agentCluster)
		})
	}
}
