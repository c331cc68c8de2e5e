// Package snapshot stores and loads a cluster's admin config and its quota and RBAC.
package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/appbahn/tunnel/platform/internal/refusal"
	"github.com/appbahn/tunnel/platform/internal/store"
	"github.com/appbahn/tunnel/protocol"
)

// Content is either kind of snapshot.
type Content interface {
	protocol.AdminConfig | protocol.QuotaRBAC
	Validate() error
}

func kindOf[T Content]() store.SnapshotKind {
	if _, ok := any(new(T)).(*protocol.AdminConfig); ok {
		return store.AdminConfig
	}
	return store.QuotaRBAC
}

// Load returns the stored snapshot, or an empty one with revision 0.
func Load[T Content](ctx context.Context, s *store.Store, cluster string) (*protocol.Snapshot[T], error) {
	stored, err := s.Snapshot(ctx, cluster, kindOf[T]())
	if err != nil {
		return nil, err
	}
	snapshot := &protocol.Snapshot[T]{Revision: stored.Revision}
	if err := json.Unmarshal(stored.Content, &snapshot.Snapshot); err != nil {
		return nil, fmt.Errorf("decode the stored %s of %s: %w", stored.Kind, cluster, err)
	}
	return snapshot, nil
}

// Save replaces the snapshot, and records who did.
func Save[T Content](ctx context.Context, s *store.Store, actor, cluster string, content T) (*protocol.Snapshot[T], error) {
	if err := content.Validate(); err != nil {
		return nil, refusal.Invalid("%v", err)
	}
	encoded, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	stored := &store.Snapshot{ClusterName: cluster, Kind: kindOf[T](), Revision: revisionOf(encoded), Content: encoded}
	return &protocol.Snapshot[T]{Revision: stored.Revision, Snapshot: content}, s.Tx(ctx, func(tx *store.Store) error {
		if err := tx.PutSnapshot(ctx, stored); err != nil {
			return err
		}
		return tx.Audit(ctx, store.AuditEntry{
			Actor: actor, Action: string(stored.Kind) + ".set", ClusterName: cluster,
			Target: fmt.Sprint(stored.Revision), Detail: string(encoded),
		})
	})
}

// revisionOf keeps 53 bits, which JavaScript counts exactly, and avoids 0, which means none.
func revisionOf(content []byte) int64 {
	sum := sha256.Sum256(content)
	return max(1, int64(binary.BigEndian.Uint64(sum[:])>>11))
}
