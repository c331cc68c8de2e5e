package platform_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (p *replica) joinTokens() []admin.JoinToken {
	p.t.Helper()
	return must(p.admin.ListJoinTokens(p.ctx, admin.Page{}))(p.t).Items
}

func TestAJoinTokenApprovesAndLabelsButNeverReplacesAKey(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		labels := map[string]string{"env": "prod"}
		created := must(p.admin.CreateJoinToken(p.ctx, admin.JoinTokenRequest{Uses: 5, Labels: labels}))(t)
		require.WithinDuration(t, created.CreatedAt.Add(24*time.Hour), created.ExpiresAt, time.Second)

		o := p.operator("edge")
		require.Equal(t, protocol.StatusPending, o.join(created.Token+"x"))
		require.Equal(t, protocol.StatusApproved, o.join(created.Token+"\r\n"), "a token from a file ends in a newline")
		require.Equal(t, protocol.StatusApproved, o.join(created.Token))
		require.Equal(t, protocol.StatusPending, p.operator("edge").join(created.Token))

		cluster := o.cluster()
		require.Equal(t, o.fingerprint(), cluster.PublicKeyFingerprint)
		require.Equal(t, admin.ApprovedByJoinToken, cluster.ApprovedBy)
		require.Equal(t, labels, cluster.Labels)
		require.Equal(t, 1, p.joinTokens()[0].Used, "only an approval is a use")
	})
}

func TestAJoinTokenAdmitsNoMoreThanItsUsesEvenInARace(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		joinToken := must(a.admin.CreateJoinToken(a.ctx, admin.JoinTokenRequest{Uses: 3}))(t).Token
		replies := atOnce(12, func(i int) reply {
			request := registration(fmt.Sprint("edge-", i), i)
			request.JoinToken = joinToken
			return []*replica{a, b}[i%2].register(request)
		})
		statuses := each(replies, func(r reply) protocol.ClusterStatus { return okAs[protocol.RegisterResponse](r).Status })
		require.Equal(t, map[protocol.ClusterStatus]int{protocol.StatusApproved: 3, protocol.StatusPending: 9}, tally(statuses))
		require.Equal(t, 3, b.joinTokens()[0].Used)
	})
}

func TestARevokedOrExpiredJoinTokenAdmitsNobody(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		expired := must(p.admin.CreateJoinToken(p.ctx, admin.JoinTokenRequest{TTLSeconds: 1}))(t)
		revoked := must(p.admin.CreateJoinToken(p.ctx, admin.JoinTokenRequest{Uses: 2}))(t)
		joined := p.operator("early")
		require.Equal(t, protocol.StatusApproved, joined.join(revoked.Token))
		require.False(t, must(p.admin.RevokeJoinToken(p.ctx, revoked.ID))(t).RevokedAt.IsZero())
		eventually(t, "the token has expired", func() bool { return time.Now().After(expired.ExpiresAt) })

		for _, joinToken := range []string{expired.Token, revoked.Token} {
			request := registration("late", 0)
			request.JoinToken = joinToken
			response := okAs[protocol.RegisterResponse](p.register(request))
			require.Equal(t, protocol.StatusPending, response.Status)
			require.Contains(t, response.Detail, "join token")
		}
		joined.check().is(http.StatusOK)
	})
}

func TestABadJoinTokenRequestIsNamed(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		for body, detail := range map[string]string{
			`{"uses":-1}`: "uses", `{"ttlSeconds":-1}`: "ttlSeconds", `{"ttlSeconds":9223372036854775807}`: "ttlSeconds", `{"labels":{"a b":""}}`: "label",
		} {
			p.callAdmin(http.MethodPost, "/join-tokens", body).invalid(detail)
		}
		require.Empty(t, p.joinTokens())
	})
}
