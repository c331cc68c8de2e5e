package platform_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func TestAnIdleStreamHasKeepalivesAndAHeartbeat(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, s := p.connected("prod")
		connectedAt := o.cluster().ConnectedAt
		// Past 5 keepalive intervals, which must not end a session that promised no uplink.
		s.expectKeepalives(6)
		eventually(t, "the heartbeat has moved on", func() bool {
			cluster := o.cluster()
			return cluster.Online && cluster.LastHeartbeatAt.Sub(connectedAt) > 4*shortKeepalive
		})
	}, withShortKeepalive)
}

func TestABrokenStreamIsAnOutageOnlyAfterThreeKeepalives(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, s := p.connected("prod")
		o.report(synced(configMap("a")))
		s.close()
		var mirrored admin.Resource
		eventually(t, "the cluster is offline for good", func() bool {
			cluster := o.cluster()
			silence := time.Since(cluster.LastHeartbeatAt)
			require.True(t, cluster.Online || silence >= 3*shortKeepalive, "offline after %s", silence)
			mirrored = o.resources()[0]
			return !cluster.Online && mirrored.Stale
		})
		require.False(t, mirrored.StaleSince.IsZero())

		o.connect(protocol.StreamQuery{})
		eventually(t, "the mirror is fresh again", func() bool { return !o.resources()[0].Stale })
	}, withShortKeepalive)
}

func TestASessionWithoutItsPromisedUplinkEnds(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.approved("prod")
		s := o.connect(protocol.StreamQuery{Features: []string{protocol.FeatureUplink}})
		var lastUplink time.Time
		for range 7 {
			lastUplink = time.Now()
			o.via(b).postEvents(0).is(http.StatusOK)
			s.expectKeepalives(1)
		}
		s.expectEnd()
		require.GreaterOrEqual(t, time.Since(lastUplink), 5*shortKeepalive)
		eventually(t, "the cluster is offline", func() bool { return !o.cluster().Online })
	}, withShortKeepalive)
}
