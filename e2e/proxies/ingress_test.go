//go:build proxies

package proxies

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestTunnelThroughAnIngress(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start      func(*testing.T, hop)
		connection admin.Connection
		buffering  string
	}{
		"nginx":                    {startNginx, admin.ConnectionStreaming, "ok"},
		"two nginx in a row":       {startTwoNginx, admin.ConnectionPolling, "warning"},
		"HAProxy":                  {startHAProxy, admin.ConnectionStreaming, "ok"},
		"Traefik":                  {startTraefik, admin.ConnectionStreaming, "ok"},
		"Traefik with compression": {startCompressingTraefik, admin.ConnectionStreaming, "ok"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The default keepalive interval, so that no keepalive pushes a frame through a buffer.
			platform := harness.StartPlatform(t, harness.OnPostgres(t), harness.Env{"PLATFORM_KEEPALIVE_INTERVAL": ""})
			replica := platform.StartReplica()
			certificate := harness.NewCertificate(t, "Private CA")
			ingress := hop{listen: harness.Address(t), backends: []string{platform.Address, replica.Address}, certificate: &certificate}
			c.start(t, ingress)

			_, port, _ := net.SplitHostPort(ingress.listen)
			cluster := harness.SharedKube(t).NewCluster(t, "edge")
			operator := cluster.StartOperator("https://localhost:"+port, harness.Env{
				"OPERATOR_TUNNEL_CAFILE": harness.WriteFile(t, "ca.crt", certificate.CA),
			})
			platform.Approve(cluster)
			platform.WaitCluster(cluster.Name, func(collect *assert.CollectT, seen *admin.Cluster) {
				assert.Equal(collect, c.connection, seen.Connection)
			})
			platform.RequirePingWithin(cluster.Name, time.Second)
			carryMoreThanABodyLimit(t, platform, cluster)

			report := harness.Run(t, operator.Env(), "", harness.Binary(t, "appbahn-operator"), "doctor", "--watch=4s").OK()
			require.Regexp(t, `(?m)^`+c.buffering+` +buffering`, report)
			require.NotContains(t, operator.Log(), "the session ended")

			platform.Restart()
			replica.Restart()
			platform.Ping(cluster.Name)
			operator.Stop()
			require.Contains(t, operator.Log(), "said goodbye")
			platform.WaitOffline(cluster.Name)
		})
	}
}

// carryMoreThanABodyLimit sends 3 MB down in one frame and up in a full sync.
func carryMoreThanABodyLimit(t *testing.T, platform *harness.Platform, cluster *harness.Cluster) {
	var names []string
	var manifests []json.RawMessage
	for i := range 10 {
		names = append(names, fmt.Sprintf("large-%d", i))
		manifests = append(manifests, harness.ConfigMap(cluster.Namespace, names[i], "text", strings.Repeat("x", 300_000)))
	}
	platform.Apply(cluster.Name, manifests...)
	platform.WaitSucceeded(platform.Enqueue(cluster.Name, admin.CommandRequest{Type: protocol.CommandFullResync}))
	for _, mirrored := range platform.WaitMirrored(cluster.Name, "ConfigMap", names...) {
		require.False(t, mirrored.Truncated)
	}
	platform.Delete(cluster.Name, manifests...)
	platform.WaitMirrored(cluster.Name, "ConfigMap")
}
