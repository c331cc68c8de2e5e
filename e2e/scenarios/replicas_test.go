package scenarios

import (
	"crypto/rand"
	"crypto/rsa"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/e2e/harness"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/sse"
	"github.com/appbahn/tunnel/protocol/token"
)

// startTwoReplicas returns two platforms on one database, with a keepalive
// interval so long that no keepalive helps a test along.
func startTwoReplicas(t *testing.T) (first, second *harness.Platform) {
	first = harness.StartPlatform(t, harness.OnPostgres(t), harness.Env{"PLATFORM_KEEPALIVE_INTERVAL": "2m"})
	return first, first.StartReplica()
}

func TestOneReplicaServesAClusterThatStreamsFromAnother(t *testing.T) {
	t.Parallel()
	streaming, other := startTwoReplicas(t)
	cluster := harness.SharedKube(t).NewCluster(t, "edge")
	cluster.StartOperator(streaming.URL)
	other.Approve(cluster)
	other.WaitOnline(cluster.Name)

	other.Apply(cluster.Name, harness.ConfigMap(cluster.Namespace, "greeting", "text", "hello"))
	other.WaitMirrored(cluster.Name, "ConfigMap", "greeting")

	config, err := other.Admin.PutAdminConfig(t.Context(), cluster.Name, protocol.AdminConfig{BaseDomain: "apps.example.com"})
	require.NoError(t, err)
	policy, err := other.Admin.PutQuotaRBAC(t.Context(), cluster.Name, protocol.QuotaRBAC{PlatformAdminGroups: []string{"admins"}})
	require.NoError(t, err)
	other.WaitCluster(cluster.Name, func(c *assert.CollectT, got *admin.Cluster) {
		assert.Equal(c, config.Revision, got.AdminConfig.InForce)
		assert.Equal(c, policy.Revision, got.QuotaRBAC.InForce)
	})
}

func TestTheNewestStreamWinsAndARevocationEndsItAcrossReplicas(t *testing.T) {
	t.Parallel()
	first, second := startTwoReplicas(t)
	cluster := harness.SharedKube(t).NewCluster(t, "edge")
	first.Connect(cluster).Stop()
	key := cluster.PrivateKey()
	ping := first.Enqueue(cluster.Name, admin.CommandRequest{Type: protocol.CommandPing})

	older := openRawStream(t, first, cluster.Name, key)
	require.Contains(t, older.next(string(protocol.CommandPing)), ping.CorrelationID)
	newer := openRawStream(t, second, cluster.Name, key)
	require.Contains(t, newer.next(string(protocol.CommandPing)), ping.CorrelationID, "what is unfinished comes again")
	require.Contains(t, older.next(protocol.FrameDisconnect), protocol.DisconnectSuperseded)

	later := first.Enqueue(cluster.Name, admin.CommandRequest{Type: protocol.CommandPing})
	require.Contains(t, newer.next(string(protocol.CommandPing)), later.CorrelationID)
	first.WaitOnline(cluster.Name)

	_, err := first.Admin.RevokeCluster(t.Context(), cluster.Name)
	require.NoError(t, err)
	require.Contains(t, newer.next(protocol.FrameDisconnect), protocol.DisconnectRevoked)
	for _, replica := range []*harness.Platform{first, second} {
		require.Equal(t, http.StatusForbidden, openRawStream(t, replica, cluster.Name, key).status)
	}
}

// rawStream is a command stream with no operator behind it, which shows each frame.
type rawStream struct {
	t      *testing.T
	status int
	frames *sse.Reader
}

func openRawStream(t *testing.T, platform *harness.Platform, cluster string, key *rsa.PrivateKey) rawStream {
	t.Helper()
	now := time.Now()
	bearer, err := token.Mint(key, token.Claims{ClusterName: cluster, InstanceID: rand.Text(), IssuedAt: now, ExpiresAt: now.Add(token.MaxLifetime)})
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet,
		platform.URL+protocol.BasePath+protocol.PathCommands+"?clusterName="+cluster, nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+bearer)
	reply, err := platform.HTTP.Do(request)
	require.NoError(t, err)
	t.Cleanup(func() { _ = reply.Body.Close() })
	return rawStream{t: t, status: reply.StatusCode, frames: sse.NewReader(reply.Body, 1<<20)}
}

// next returns the data of the next frame of that event.
func (s rawStream) next(event string) string {
	s.t.Helper()
	for {
		frame, err := s.frames.Next()
		require.NoError(s.t, err, "the stream, of status %d, ended before a %s", s.status, event)
		if frame.Event == event {
			return string(frame.Data)
		}
	}
}
