package platform_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/platform"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

// requireExemptKeysGetIn registers the keys that no limit on pending keys counts.
func requireExemptKeysGetIn(t *testing.T, p *replica, knownKey protocol.RegisterRequest, joiningName string) {
	t.Helper()
	p.register(knownKey).is(http.StatusOK)
	local := p.operator("local")
	p.setLocalKey(local.publicKey())
	require.Equal(t, protocol.StatusApproved, local.register())
	require.Equal(t, protocol.StatusApproved, local.register())
	require.Equal(t, protocol.StatusPending, local.named("local-again").register())
	joinToken := must(p.admin.CreateJoinToken(p.ctx, admin.JoinTokenRequest{}))(t).Token
	require.Equal(t, protocol.StatusApproved, p.operator(joiningName).join(joinToken))
}

func TestTheLimitOnPendingKeysOfOneName(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		a.register(registration("prod", 100)).is(http.StatusOK)
		for _, reply := range atOnce(12, func(i int) reply { return []*replica{a, b}[i%2].register(registration("prod", i)) }) {
			if reply.err != nil {
				reply.refused(http.StatusTooManyRequests, protocol.CodeTooManyPending, "5", "Config.Limits.PendingKeysPerName")
			}
		}
		keys := must(a.admin.GetCluster(a.ctx, "prod"))(t).PendingKeys
		require.Len(t, keys, 5)
		requireExemptKeysGetIn(t, a, registration("prod", 100), "prod")

		must(a.admin.RejectKey(a.ctx, "prod", keys[1].Fingerprint))(t)
		a.register(registration("prod", 200)).is(http.StatusOK)
	})
}

func TestTheLimitOnAllPendingKeys(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		a.register(registration("known", 0)).is(http.StatusOK)
		for _, reply := range atOnce(12, func(i int) reply { return []*replica{a, b}[i%2].register(registration(fmt.Sprint("edge-", i), i)) }) {
			if reply.err != nil {
				reply.refused(http.StatusTooManyRequests, protocol.CodeTooManyPending, "4", "Config.Limits.PendingKeys")
			}
		}
		require.Equal(t, &admin.Fleet{Total: 4, Pending: 4, PendingKeys: 4}, must(a.admin.Fleet(a.ctx))(t))
		requireExemptKeysGetIn(t, a, registration("known", 0), "joining")
	}, withLimits(platform.Limits{PendingKeys: 4}))
}

func TestAFloodOfRegistrationsIsSlowedAndHoldsNobodyElseUp(t *testing.T) {
	const burst, flooders, perFlooder = 10, 8, 40
	onBothDatabases(t, func(t *testing.T, p *replica) {
		began := time.Now()
		o, s := p.connected("prod")
		p.register(registration("known", 0)).is(http.StatusOK)
		flood := make(chan [][]reply, 1)
		go func() {
			flood <- atOnce(flooders, func(i int) (replies []reply) {
				for n := i * perFlooder; n < (i+1)*perFlooder; n++ {
					replies = append(replies, p.register(registration(fmt.Sprint("flood-", n), n)))
				}
				return replies
			})
		}()
		id := p.ping("prod")
		s.expectPings(id)
		o.ack(id)

		var admitted int64
		for _, replies := range <-flood {
			for _, reply := range replies {
				if reply.err == nil {
					admitted++
					continue
				}
				problem := reply.refused(http.StatusTooManyRequests, protocol.CodeRateLimited, "Config.Limits.PendingKeysPerSecond")
				require.Positive(t, problem.RetryAfter)
			}
		}
		require.GreaterOrEqual(t, admitted, int64(burst-2))
		require.LessOrEqual(t, float64(admitted), burst+time.Since(began).Seconds())
		require.Equal(t, admitted+2, must(p.admin.Fleet(p.ctx))(t).Total, "a refused key stores nothing")
		requireExemptKeysGetIn(t, p, registration("known", 0), "joining")
	}, withLimits(platform.Limits{PendingKeysPerSecond: 1, PendingKeysBurst: burst}))
}

func TestAPendingKeyThatIsNoLongerOfferedIsDropped(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.operator("local")
		p.setLocalKey(o.publicKey())
		o.register()
		p.register(registration("local", 0)).is(http.StatusOK)
		p.register(registration("abandoned", 0)).is(http.StatusOK)
		eventually(t, "only the approved cluster is left", func() bool {
			return *must(p.admin.Fleet(p.ctx))(t) == admin.Fleet{Total: 1, Approved: 1, Offline: 1}
		})
		o.check().is(http.StatusOK)
	}, withLimits(platform.Limits{PendingKeyTTL: time.Second}))
}

func TestAPendingKeyThatIsStillOfferedCountsAsSeen(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.operator("prod")
		eventually(t, "a repeat has renewed the key", func() bool {
			o.register()
			cluster, err := p.admin.GetCluster(p.ctx, "prod")
			return err == nil && len(cluster.PendingKeys) == 1 && cluster.PendingKeys[0].LastSeenAt.After(cluster.PendingKeys[0].FirstSeenAt)
		})
	}, withLimits(platform.Limits{PendingKeyTTL: 4 * time.Second}))
}
