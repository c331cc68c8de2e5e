package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
	"github.com/appbahn/tunnel/protocol/token"
)

// A key rotation has two steps, so that neither side can lock the other out. The
// ack of a rotate-key command brings the next key, which is then accepted beside
// the present one. The first call that it signs makes it the only one.

// RotationAckHook is the queue's AckHook for rotate-key. The operator starts to
// use the next key once its ack is stored, so the two must commit together.
func RotationAckHook(signer *store.Identity, payload json.RawMessage) (func(context.Context, *store.Store) error, error) {
	var next protocol.NextKey
	if json.Unmarshal(payload, &next) != nil {
		return nil, errors.New("the ack of a key rotation needs a payload with publicKey")
	}
	key, err := parseKey(next.PublicKey)
	if err != nil {
		return nil, fmt.Errorf("the next key: %w", err)
	}
	return func(ctx context.Context, tx *store.Store) error { return storeNextKey(ctx, tx, signer, key) }, nil
}

// storeNextKey makes the platform accept next beside the key that signed the ack.
func storeNextKey(ctx context.Context, tx *store.Store, signer *store.Identity, next publicKey) error {
	cluster, err := tx.LockCluster(ctx, signer.Name)
	if err != nil {
		return err
	}
	// A key that has just been revoked or replaced must not name its successor.
	if cluster.Status != protocol.StatusApproved || cluster.Fingerprint != signer.Fingerprint {
		return refusal.Unauthenticated("%v", token.ErrSignature)
	}
	if cluster.Fingerprint == next.fingerprint {
		return nil
	}
	cluster.NextPublicKey, cluster.NextFingerprint = next.pem, next.fingerprint
	if err := tx.DeleteOfferedKey(ctx, cluster.Name, next.fingerprint); err != nil {
		return err
	}
	return save(ctx, tx, cluster, store.AuditEntry{
		Actor: operatorActor(cluster.Name), Action: "key.next", ClusterName: cluster.Name, Target: next.fingerprint,
	})
}

func operatorActor(name string) string { return "operator:" + name }

// promoteNextKey forgets the old key at the first use of the next. The session goes on.
func (s *Service) promoteNextKey(ctx context.Context, identity *store.Identity) (*store.Identity, error) {
	promoted := *identity
	promoted.PublicKey, promoted.Fingerprint = identity.NextPublicKey, identity.NextFingerprint
	promoted.NextPublicKey, promoted.NextFingerprint = "", ""
	return &promoted, s.store.Tx(ctx, func(tx *store.Store) error {
		cluster, err := tx.LockCluster(ctx, identity.Name)
		switch {
		case errors.Is(err, store.ErrNotFound):
			return refusal.Unauthenticated("cluster %s is not registered", identity.Name)
		case err != nil:
			return err
		case cluster.Status != protocol.StatusApproved:
			return revoked(cluster.Name)
		case cluster.Fingerprint == promoted.Fingerprint:
			return nil
		case cluster.NextFingerprint != promoted.Fingerprint:
			return refusal.Unauthenticated("%v", token.ErrSignature)
		}
		cluster.RetiredFingerprint = cluster.Fingerprint
		cluster.PublicKey, cluster.Fingerprint = promoted.PublicKey, promoted.Fingerprint
		cluster.NextPublicKey, cluster.NextFingerprint = "", ""
		return save(ctx, tx, cluster, store.AuditEntry{
			Actor: operatorActor(cluster.Name), Action: "key.rotate", ClusterName: cluster.Name,
			Target: cluster.Fingerprint, Detail: "replaces " + cluster.RetiredFingerprint,
		})
	})
}
