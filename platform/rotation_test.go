package platform_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/admin"
)

func (p *replica) askToRotate(cluster string) string {
	p.t.Helper()
	return p.enqueue(cluster, admin.CommandRequest{Type: protocol.CommandRotateKey})
}

// withNextKey returns the same instance, signing with a new key.
func (o operator) withNextKey() *operator {
	o.key = o.platform.nextKey()
	o.bearer = o.mint(time.Now(), 5*time.Minute)
	return &o
}

func nextKeyOf(publicKey string) protocol.Response {
	return protocol.Response{Status: protocol.AckOk, Payload: encode(protocol.NextKey{PublicKey: publicKey})}
}

func TestBothKeysWorkUntilTheNextOneIsUsed(t *testing.T) {
	onEveryLayout(t, func(t *testing.T, a, b *replica) {
		old, s := a.connected("prod")
		next, id := old.withNextKey(), a.askToRotate("prod")
		expect[protocol.Command](s, "rotate-key")
		next.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)

		old.answer(id, nextKeyOf(next.publicKey())).is(http.StatusNoContent)
		old.answer(id, nextKeyOf(old.withNextKey().publicKey())).is(http.StatusNoContent)
		require.Equal(t, next.fingerprint(), old.cluster().NextKeyFingerprint)
		require.Equal(t, protocol.StatusApproved, next.register())
		require.Equal(t, protocol.StatusApproved, old.register())
		old.check().is(http.StatusOK)

		next.via(b).report(synced(configMap("a")))
		old.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
		cluster := old.cluster()
		require.Equal(t, next.fingerprint(), cluster.PublicKeyFingerprint)
		require.Empty(t, cluster.NextKeyFingerprint)
		require.Empty(t, cluster.PendingKeys)
		next.connect(protocol.StreamQuery{}).expectPings(a.ping("prod"))
	})
}

func TestARotationsAckCountsInABatchToo(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		old := p.approved("prod")
		next, id := old.withNextKey(), p.askToRotate("prod")
		batch := protocol.BatchAckRequest{Acks: []protocol.Ack{{CorrelationID: id, Response: nextKeyOf(next.publicKey())}}}
		require.Empty(t, okAs[protocol.BatchAckResponse](old.post(protocol.PathAcks, batch)).Unknown)
		p.requireState(id, admin.StateSucceeded)
		next.check().is(http.StatusOK)
	})
}

func TestOnlyARotationThatSucceededBringsAKey(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		o := p.approved("prod")
		next := o.withNextKey()
		failed := nextKeyOf(next.publicKey())
		failed.Status = protocol.AckInternalError
		o.answer(p.ping("prod"), nextKeyOf(next.publicKey())).is(http.StatusNoContent)
		for _, response := range []protocol.Response{failed, nextKeyOf("not a key"), {Status: protocol.AckOk}} {
			id := p.askToRotate("prod")
			o.answer(id, response).is(http.StatusNoContent)
			p.requireState(id, admin.StateFailed)
		}
		next.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
		o.check().is(http.StatusOK)
	})
}

func TestRevokingAlsoStopsTheNextKey(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		old := p.approved("prod")
		next := old.withNextKey()
		old.answer(p.askToRotate("prod"), nextKeyOf(next.publicKey())).is(http.StatusNoContent)
		must(p.admin.RevokeCluster(p.ctx, "prod"))(t)
		require.Error(t, next.check().err)

		p.approved("prod")
		next.check().refused(http.StatusUnauthorized, protocol.CodeUnauthenticated)
	})
}

func TestAStaleLocalKeyDoesNotUndoARotation(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, p *replica) {
		old := p.operator("local")
		p.setLocalKey(old.publicKey())
		old.register()
		next := old.withNextKey()
		old.answer(p.askToRotate("local"), nextKeyOf(next.publicKey())).is(http.StatusNoContent)
		next.check().is(http.StatusOK)

		// A mounted Secret lags, and anyone may know the old public key.
		require.Equal(t, protocol.StatusPending, old.register())
		require.Equal(t, protocol.StatusApproved, next.register())
		next.check().is(http.StatusOK)
	})
}
