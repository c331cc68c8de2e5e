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

// NextKey is the key that a rotation's ack brought.
type NextKey struct{ key publicKey }

// ParseNextKey reads the payload of a rotation's ack.
func ParseNextKey(payload json.RawMessage) (NextKey, error) {
	var next protocol.NextKey
	if json.Unmarshal(payload, &next) != nil {
		return NextKey{}, errors.New("the ack of a key rotation needs a payload with publicKey")
	}
	key, err := parseKey(next.PublicKey)
	if err != nil {
		return NextKey{}, fmt.Errorf("the next key: %w", err)
	}
	return NextKey{key: key}, nil
}

// Store makes the platform accept the key beside the one that signed the ack.
// Call it in the transaction that stores the ack.
func (n NextKey) Store(ctx context.Context, tx *store.Store, signer *store.Identity) error {
	cluster, err := tx.LockCluster(ctx, signer.Name)
	if err != nil {
		return err
	}
	// A key that has just been revoked or replaced must not name its successor.
	if cluster.Status != protocol.StatusApproved || cluster.Fingerprint != signer.Fingerprint {
		return refusal.Unauthenticated("%v", token.ErrSignature)
	}
	if cluster.Fingerprint == n.key.fingerprint {
		return nil
	}
	cluster.NextPublicKey, cluster.NextFingerprint = n.key.pem, n.key.fingerprint
	if err := tx.DeleteOfferedKey(ctx, cluster.Name, n.key.fingerprint); err != nil {
		return err
	}
	return save(ctx, tx, cluster, store.AuditEntry{
		Actor: operatorActor(cluster.Name), Action: "key.next", ClusterName: cluster.Name, Target: n.key.fingerprint,
	})
}

func operatorActor(name string) string { return "operator:" + name }

// promoteNextKey forgets the old key at the first use of the next. The session goes on.
func (s *Service) promoteNextKey(ctx context.Context, identity *store.Identity) (*store.Identity, error) {
	promoted := *identity
	promoted.PublicKey, promoted.Fingerprint = identity.NextPublicKey, identity.NextFingerprint
	promoted.NextPublicKey, promoted.NextFingerprint = "", ""
	return &promoted, s.Store.Tx(ctx, func(tx *store.Store) error {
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
