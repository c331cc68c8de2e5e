package platform_test

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
	"github.com/appbahn/tunnel/protocol/token"
)

func pendingFingerprints(cluster *admin.Cluster) []string {
	return each(cluster.PendingKeys, func(key admin.PendingKey) string { return key.Fingerprint })
}

func TestANewKeyWaitsForAnAdmin(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.operator("prod")
		response := okAs[protocol.RegisterResponse](p.register(o.registration()))
		require.Equal(t, "prod", response.ClusterName)
		require.Equal(t, protocol.StatusPending, response.Status)
		require.WithinDuration(t, time.Now(), response.ServerTime, waitTimeout)

		first := o.cluster()
		require.Equal(t, protocol.StatusPending, o.register())
		again := o.cluster()
		require.Equal(t, protocol.StatusPending, again.Status)
		require.Empty(t, again.PublicKeyFingerprint)
		require.Equal(t, []string{o.fingerprint()}, pendingFingerprints(again))
		require.Equal(t, first.PendingKeys[0].FirstSeenAt, again.PendingKeys[0].FirstSeenAt)

		o.approve()
		approved := o.cluster()
		require.Equal(t, protocol.StatusApproved, approved.Status)
		require.Equal(t, admin.ApprovedByAdmin, approved.ApprovedBy)
		require.Equal(t, o.fingerprint(), approved.PublicKeyFingerprint)
		require.Empty(t, approved.PendingKeys)
	})
}

func TestARegistrationChangesNothingThatIsApproved(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		s := o.connect(protocol.StreamQuery{OperatorVersion: "genuine"})
		want := o.cluster()
		stranger := p.operator("prod")
		for sender, status := range map[*operator]protocol.ClusterStatus{o: protocol.StatusApproved, stranger: protocol.StatusPending} {
			request := sender.registration()
			request.OperatorVersion, request.OperatorInstanceID = "unsigned", "unsigned"
			require.Equal(t, status, okAs[protocol.RegisterResponse](p.register(request)).Status)
		}
		got := o.cluster()
		require.Equal(t, []string{stranger.fingerprint()}, pendingFingerprints(got))
		want.PendingKeys, want.LastHeartbeatAt = got.PendingKeys, got.LastHeartbeatAt
		require.Equal(t, want, got)
		s.expectPings(p.ping("prod"))
	})
}

func TestTheLocalKeyIsMatchedAtEachRegistration(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.operator("local")
		require.Equal(t, protocol.StatusPending, o.register(), "a missing key is no match")
		p.setLocalKey("not a key")
		require.Equal(t, protocol.StatusPending, o.register())

		p.setLocalKey("\xef\xbb\xbf" + strings.ReplaceAll(o.publicKey(), "\n", "\r\n"))
		require.Equal(t, protocol.StatusPending, p.operator("remote").register())
		require.Equal(t, protocol.StatusApproved, o.register())
		require.Equal(t, admin.ApprovedByLocalKey, o.cluster().ApprovedBy)
		require.Empty(t, o.cluster().PendingKeys)

		p.setLocalKey("")
		require.Equal(t, protocol.StatusApproved, o.register())
	})
}

func TestTheLocalKeyApprovesOneNameEvenInARace(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		o := a.operator("local")
		a.setLocalKey(o.publicKey())
		replies := atOnce(12, func(i int) reply {
			return []*replica{a, b}[i%2].register(protocol.RegisterRequest{
				ClusterName: fmt.Sprint("name-", i), PublicKey: o.publicKey(), ProtocolVersion: protocol.Version,
			})
		})
		statuses := each(replies, func(r reply) protocol.ClusterStatus { return okAs[protocol.RegisterResponse](r).Status })
		require.Equal(t, map[protocol.ClusterStatus]int{protocol.StatusApproved: 1, protocol.StatusPending: 11}, tally(statuses))
	})
}

func TestTheLocalKeyReplacesOnlyAKeyThatItApproved(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		old, byAdmin := p.operator("local"), p.approved("prod")
		p.setLocalKey(old.publicKey())
		require.Equal(t, protocol.StatusApproved, old.register())
		s := old.connect(protocol.StreamQuery{ClusterUID: "before-the-reinstall"})

		reinstalled := p.operator("local")
		p.setLocalKey(reinstalled.publicKey())
		require.Equal(t, protocol.StatusPending, reinstalled.named("prod").register())
		byAdmin.check().is(http.StatusOK)

		require.Equal(t, protocol.StatusApproved, reinstalled.register())
		s.expectEnd()
		old.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
		reinstalled.connect(protocol.StreamQuery{ClusterUID: "after-the-reinstall"}).expectPings(p.ping("local"))
	})
}

func TestOnlyAnAdminLiftsARevocation(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o, other := p.approved("prod"), p.operator("prod")
		must(p.admin.RevokeCluster(p.ctx, "prod"))(t)
		joinToken := must(p.admin.CreateJoinToken(p.ctx, admin.JoinTokenRequest{}))(t).Token
		for sender, want := range map[*operator]protocol.ClusterStatus{o: protocol.StatusRevoked, other: protocol.StatusPending} {
			p.setLocalKey(sender.publicKey())
			require.Equal(t, want, sender.join(joinToken))
		}
		require.Equal(t, protocol.StatusRevoked, o.cluster().Status)
		require.Equal(t, []string{other.fingerprint()}, pendingFingerprints(o.cluster()))

		o.approve()
		require.Equal(t, protocol.StatusApproved, o.register())
		o.check().is(http.StatusOK)
	})
}

func TestARevokedLocalKeyApprovesNoOtherName(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		local, thief := p.operator("local"), p.operator("prod")
		thief.key = local.key
		p.setLocalKey(local.publicKey())
		require.Equal(t, protocol.StatusApproved, local.register())
		must(p.admin.RevokeCluster(p.ctx, "local"))(t)
		require.Equal(t, protocol.StatusPending, thief.register())

		require.NoError(t, p.admin.DeleteCluster(p.ctx, "local"))
		require.Equal(t, protocol.StatusPending, thief.register(), "deleting the old name does not free its key")
	})
}

func TestOneKeyInAnyEncodingIsOneKey(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		pkcs1 := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PUBLIC KEY", Bytes: x509.MarshalPKCS1PublicKey(&o.key.PublicKey)}))
		for _, text := range []string{pkcs1, strings.ReplaceAll(pkcs1, "\n", "\r"), strings.ReplaceAll(o.publicKey(), "\n", "\r\n")} {
			request := o.registration()
			request.PublicKey = text
			require.Equal(t, protocol.StatusApproved, okAs[protocol.RegisterResponse](p.register(request)).Status)
		}
	})
}

func TestABadRegistrationIsNamedAndNotStored(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.operator("prod")
		short := token.EncodePublicKey(&rsa.PublicKey{N: new(big.Int).SetBit(big.NewInt(1), 1023, 1), E: 65537})
		for _, c := range []struct{ name, key, detail string }{
			{"", o.publicKey(), "DNS label"},
			{"Prod", o.publicKey(), "DNS label"},
			{"a\x00b", o.publicKey(), "DNS label"},
			{"prod", "", "PEM"},
			{"prod", string(short), "1024 bits"},
			{"prod", string(must(token.EncodePrivateKey(o.key))(t)), "PRIVATE KEY"},
		} {
			p.register(protocol.RegisterRequest{ClusterName: c.name, PublicKey: c.key, ProtocolVersion: protocol.Version}).invalid(c.detail)
		}
		require.Zero(t, must(p.admin.Fleet(p.ctx))(t).Total)
	})
}

func TestRegisteringWhileTheNameIsDeletedStillGetsAnAnswer(t *testing.T) {
	onTwoReplicas(t, func(t *testing.T, a, b *replica) {
		for round := range 30 {
			a.register(registration("prod", 2*round)).is(http.StatusOK)
			for _, err := range atOnce(2, func(i int) error {
				if i == 0 {
					return a.register(registration("prod", 2*round+1)).err
				}
				return b.admin.DeleteCluster(b.ctx, "prod")
			}) {
				require.NoError(t, err)
			}
		}
	})
}
